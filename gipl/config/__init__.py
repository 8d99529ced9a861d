"""The typed settings of a run, and the checks on them."""
