# Every key is described in docs/config.md.
defaults:
  - _self_
  - detector: owlvit
  - branch: pseudo
  - threshold: auto
  - lora: after_finetune
  - refine: auto
  - augment: none
  - generator: compose
  - optimizer: adamw
  - schedule: cosine
  - logger: csv
  - dataset: demo  # last, so that a dataset can set any of the keys below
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
  complete: auto
  unlabelled: null
  max_unlabelled: 200
  tile: auto
  min_object_size: 14  # px at the detector's input: tile=auto tiles the images if many given boxes are smaller
  tile_overlap: null
  prompts: {}
  prompts_file: null
  words: {}
  domain: the scene in this photo
  source: null
  layout: []

detector:  # likewise
  vocabulary: null
  lora_blocks: all
  options: []  # which of the keys below the detector reads
  proposals: 500
  sampling_steps: 1
  pool_last_step: true

branch:  # likewise
  round_length: 0.5  # a round's or pass's steps, as a share of a fine-tune's

# The first stage of the default method. At the full learning rates, the box layers overfit the few given boxes.
warmup:
  max_steps: 140
  steps_per_image: 30
  lr_scale: 0.3  # for all but the class layers
  prior_images: 1  # with n images, every learning rate is also scaled by n / (n + prior_images)
  ignore_top: 0.25  # the share of each image's predictions, the highest-scoring, that the loss ignores

# How a run judges the images that dataset.complete=auto leaves open. docs/complete.md has the method.
completeness:
  max_missing: 0.35  # the estimated objects without a box, for each given box, up to which images are complete
  max_missing_one_box: 0.15  # likewise by a stricter estimate, if no image has two boxes of one class
  max_with_objects: 0.2  # the share of the empty images that may seem to show an object

# The pseudo-labeller. docs/pseudo-labels.md has the formula.
threshold:
  score: null  # a number selects Algorithm 1
  nms: 0.5
  match_iou: 0.5  # from this IoU, two boxes show the same object
  # Probabilities. A false pseudo box costs more than a missed one, which the loss mostly ignores.
  accept_threshold: 0.6
  min_accept_threshold: 0.2
  expected_share: 0.5
  ignore_threshold: 0.06
  ignore_regions: true
  trust_full_labels: true
  first_round_weight: 0.5
  # Log odds for each unit of a feature. benchmarks/fit_odds.py fits them.
  score_weight: 1.6
  size_weight: -0.8
  enclosure_weight: -2.6
  few_boxes_weight: 0.9
  bias: 0
  size_spread: 0.3
  vote_flips: true
  max_voters: 8
  max_candidates: 2000

# The second stage. docs/method.md has the formula.
refine:
  encoder: facebook/dinov2-small
  segmenter: facebook/sam2.1-hiera-tiny  # null leaves the boxes as the detector drew them
  max_images: 150  # to fit on: support images first, and then the pool
  min_proposals: 48  # described in each image; a crowded one gets more
  crop_size: 98
  map_patches: 1024
  # The regression. A descriptor's four parts are two layers of the crop, the map, and the map's contrast.
  kernel_parts: [1, 1, 0.8, 0.5]
  prototype_parts: [1, 1, 0, 0]
  guess_score_weight: 0.3
  guess_prototype_weight: 12
  look_alike_weight: 80  # 0 trusts the detector on what is an object
  prior_similarity: 0.05
  kernel_gamma: 1.5
  ridge: 1.5
  given_weight: 10
  max_objects: 2400
  max_background: 1200
  # Log odds for each unit of a term. benchmarks/fit_refine.py fits them.
  class_score_weight: 0.23
  class_response_weight: 2.7
  score_weight: 0.15
  response_weight: 2.4
  size_weight: -0.32
  fragment_weight: -5.3
  bias: 2.8
  # The default threshold, and the calibration that makes it keep about the true number of objects.
  min_score: 0.25
  count_factor: 1.4
  count_weight: 0.5
  prior_objects: 30
  # Tightening.
  segmenter_tiles: 6
  tighten_from: 0.05
  outline_error: 0.06

# The stage that trains on generated images. The last four keys are for images that come without boxes.
generative:
  lr_scale: 0.5
  ignore_top: 0.05
  passes: 2
  generated_threshold: 0.23
  min_difference: 0.5
  max_drift: 1.7  # with OWL-ViT, other images of the support set's own dataset come to 0.3 to 1.6

generator:  # what an option of the group does not set
  per_image: 4
  min_images: 0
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
  min_objects: 6
  max_objects: 16
  max_cover: 0.4
  decoys: 0.5
  min_scale: 0.7
  max_scale: 1.4
  margin: 0.15

logger:  # likewise
  project: gipl
  entity: null
  group: null
  offline: false

# Lightning callbacks and loggers, each under a name of your choice with its _target_ and arguments.
callbacks: {}
loggers: {}

shots: all
shot: instance
seed: 0
init_from: null
data_dir: data
output_dir: outputs
dry_run: false

train:
  steps: null
  equal_steps: false
  device: auto
  devices: 1
  accumulate: 1
  workers: auto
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
  folds: 3
  baselines: []

hydra:
  # gipl names and fills the run folder itself.
  run:
    dir: .
  sweep:
    dir: .
    subdir: .
  sweeper:
    params: {}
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
        gipl train -m ... hydra/launcher=local             the same, with one run on each GPU
        gipl train -m ... hydra/sweeper=optuna             a search for the best validation score
        gipl train +multirun=thresholds                    a study from multirun/
        gipl train --config-dir DIR threshold=NAME         your own YAML files and classes
        gipl train ... dry_run=true                        check and plan, but train nothing

      == Groups (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Settings (KEY=VALUE) ==

      $CONFIG
