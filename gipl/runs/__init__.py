"""What a run will do and where it keeps its files. Nothing here imports torch."""
