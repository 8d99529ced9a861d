name: after_finetune
rank: 0
alpha: 8
also_train: []
