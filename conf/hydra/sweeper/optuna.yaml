# A search for the best validation score. Every key is described in docs/sweeps.md.
_target_: gipl.config.search.Optuna
n_trials: 20
n_jobs: 1
metric: AP50
direction: maximize
sampler:
  seed: 0
  n_startup_trials: 10
params: {}
