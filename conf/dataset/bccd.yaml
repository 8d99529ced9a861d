# @package _global_
# Blood cells under a microscope.
dataset:
  name: bccd
  format: voc
  root: ${data_dir}/bccd
  source: https://github.com/Shenggan/BCCD_Dataset
  domain: a blood smear under a microscope
  words:
    RBC: red blood cell
    WBC: white blood cell
    Platelets: platelet
  layout:
    - Annotations/, JPEGImages/ and ImageSets/Main/

shots: 5
