# Alibaba Model Studio. It uploads the support images, and each new image costs money.
name: qwen
_target_: gipl.generate.qwen.Qwen
model: qwen-image-2.0-pro-2026-03-03  # the snapshot of GiPL's time
