_target_: hydra_plugins.gipl_sweeper.Sweeper
params: null
