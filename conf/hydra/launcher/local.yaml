# Several runs at once on this machine. docs/sweeps.md describes it.
_target_: gipl.config.launcher.Local
jobs: auto  # one for each GPU, or 1 without any
