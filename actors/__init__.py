"""Environments, and the loops that play them for training and for evaluation."""
