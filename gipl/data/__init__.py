"""Datasets as frozen records: reading, cleaning, drawing shots and writing them out again."""
