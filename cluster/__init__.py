"""What makes a run of the parts: pacing, weight broadcast, metrics, and placement on Ray."""
