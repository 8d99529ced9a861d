# Every key is described in docs/config.md.
defaults:
  - _self_
  - detector: owlvit
  - branch: pseudo
  - threshold: auto
  - lora: after_finetune
  - augment: none
  - generator: compose
  - logger: csv
  - dataset: demo  # last, so that a dataset can set any of the keys below
  - override hydra/sweeper: gipl
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

dataset:  # what an option of the group does not set
  root: null
  train: null
  val: null
  test: null
  train_images: null
  val_images: null
  test_images: null
  version: null
  holdout: 0
  holdout_seed: 0
  unlabelled: null
  max_unlabelled: 200
  tile: null
  tile_overlap: null
  prompts: {}
  prompts_file: null
  words: {}
  domain: the scene in this photo
  source: null
  layout: []

detector:  # likewise
  vocabulary: null
  options: []  # which of the keys below the detector reads
  proposals: 500
  sampling_steps: 1
  pool_last_step: true

generator:  # likewise
  share: 0.35
  folder: null
  store: null
  model: null
  prompt: >-
    Make a new photo of {domain}, as if taken by the same camera a moment later. Show several {classes} like those in
    this one, of about the same size, in new places and poses. Keep the viewpoint, the style and the kind of background,
    and vary the light and the conditions. Add no text, frame or other objects.
  size: 1024
  steps: 40
  url: ${oc.env:DASHSCOPE_HTTP_BASE_URL,https://dashscope-intl.aliyuncs.com/api/v1}
  max_images: 100

shots: all
shot: instance
seed: 0
data_dir: data
output_dir: outputs
dry_run: false

train:
  steps: null
  equal_steps: false
  device: auto
  devices: 1
  accumulate: 1
  checkpointing: false
  precision: auto
  cache_gb: 4
  save_every: 120

select:
  split: null
  images: 100
  checkpoints: 10

eval:
  split: auto
  max_detections: auto
  baselines: []

hydra:
  searchpath:
    - file://${gipl_home:}  # the parent of multirun/
  # gipl names and fills the run folder itself.
  run:
    dir: .
  sweep:
    dir: .
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      Adapt a detector to a new domain from a few boxes.

        gipl train                                         the demo
        gipl train dataset=coco dataset.root=DIR           your data, every box; also yolo, voc, labelme, cvat
        gipl train dataset=coco dataset.root=DIR shots=5   a few-shot draw from it
        gipl train -m branch=finetune,pseudo seed=0,1,2    one run per combination
        gipl train -m ... hydra/launcher=slurm             the same, on a cluster
        gipl train +multirun=thresholds                    a study from multirun/
        gipl train ... dry_run=true                        check and plan, but train nothing

      == Groups (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Settings (KEY=VALUE) ==

      $CONFIG
