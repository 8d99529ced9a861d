"""Reporting a run while and after it runs: the terminal's summaries, and W&B."""
