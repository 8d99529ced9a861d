"""From settings and data to the plan of a run, before anything is trained. It needs no torch."""
