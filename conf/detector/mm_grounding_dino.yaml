defaults: [grounding_dino, _self_]

name: mm_grounding_dino  # Swin-B
weights: openmmlab-community/mm_grounding_dino_base_all
