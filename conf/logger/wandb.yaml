name: wandb
project: gipl
entity: null
group: null
offline: false
