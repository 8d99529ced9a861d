"""Doing the runs of a command: on this machine, or as SLURM jobs."""
