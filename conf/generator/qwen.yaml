# Alibaba Model Studio. It uploads the support images, and each new image costs money.
name: qwen
_target_: gipl.generate.qwen.Qwen
model: qwen-image-2.0-pro
per_image: 4
min_images: 0
