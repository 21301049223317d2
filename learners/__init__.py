"""The learning side: fetching batches, devices, and the state that a checkpoint holds."""
