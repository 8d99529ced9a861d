name: none
mosaic: 0
colour: 0
mixup: 0
crop: 0
shrink: 0
