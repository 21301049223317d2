"""What is done with runs: compare, report, watch, export and sweep."""
