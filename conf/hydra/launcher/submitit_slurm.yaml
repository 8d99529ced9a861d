# Another name for slurm, as Hydra's own submitit plugin calls it.
defaults: [slurm]
