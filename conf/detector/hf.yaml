# DETR, RT-DETR, D-FINE, RF-DETR or YOLOS from transformers, with DETR's recipe. Add detector.weights=ID.
defaults: [detr, _self_]

name: hf
weights: null
image_size: null  # the size in the weights' preprocessor_config.json
