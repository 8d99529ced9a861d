# Open weights on your own GPU. It needs the extra: pip install ".[diffusers]"
name: diffusers
_target_: gipl.generate.pipeline.Pipeline
model: Qwen/Qwen-Image-Edit-2509
per_image: 4
min_images: 0
