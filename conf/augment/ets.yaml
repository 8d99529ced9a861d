# GiPL's baseline augmentation. Each number is the share of training images that it changes.
name: ets
mosaic: 0.6
colour: 1.0
mixup: 0.3
crop: 0.5
shrink: 1.0
