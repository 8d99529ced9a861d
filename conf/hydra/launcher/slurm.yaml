# Every key is described in docs/sweeps.md.
_target_: gipl.config.launcher.Slurm
partition: null
account: null
qos: null
constraint: null
exclude: null
gres: null
gpus_per_node: null  # train.devices, or none under train.device=cpu
cpus_per_task: null  # 2 for each device
mem_gb: auto  # 16, unless one of the next two is set. null leaves it to the site
mem_per_cpu: null
mem_per_gpu: null
timeout_min: 240
array_parallelism: 16
max_array_size: null  # as the cluster says
max_queued: null
max_num_timeout: 20
signal_delay_s: 180
setup: []
additional_parameters: {}
wait: true
