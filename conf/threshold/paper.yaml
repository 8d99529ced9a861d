name: paper
score: 0.6
nms: 0.5
