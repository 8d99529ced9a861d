name: auto
score: null
nms: 0.5
