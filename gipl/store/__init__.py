"""The files in an `output_dir`: run folders, results, status, labels and locks. It needs no torch."""
