# @package _global_
# Tables in scanned documents: one or two large objects on a page.
dataset:
  name: tables
  format: coco
  root: ${data_dir}/tables
  source: https://github.com/sgrpanchal31/table-detection-dataset
  domain: a scanned page of a report
  layout:
    - annotations/train.json, val.json and test.json, converted to COCO
    - train/, val/ and test/, with the images

shots: 5
