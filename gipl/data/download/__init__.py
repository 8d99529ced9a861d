"""Building the benchmark's datasets from their public sources."""
