name: direct
rank: 0
alpha: 8
also_train: []
