# Open weights on your own GPU. It needs the extra: pip install ".[diffusers]"
name: diffusers
_target_: gipl.generate.pipeline.Pipeline
model: Qwen/Qwen-Image-Edit-2509
