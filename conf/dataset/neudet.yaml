# @package _global_
# Defects in the surface of steel.
dataset:
  name: neudet
  format: coco
  root: ${data_dir}/neudet
  source: https://github.com/lovelyqian/CDFSOD-benchmark
  layout:
    - annotations/1_shot.json, 5_shot.json, 10_shot.json and test.json
    - train/ and test/, with the images
  words:
    crazing: web of fine cracks in steel
    inclusion: dark streak in steel
    patches: dark patch on steel
    pitted_surface: pitted steel surface
    rolled-in_scale: flaky scale on steel
    scratches: scratch on steel

shots: 5
shot: file
