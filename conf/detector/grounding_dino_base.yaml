defaults: [grounding_dino, _self_]

name: grounding_dino_base  # Swin-B
weights: IDEA-Research/grounding-dino-base
