name: relative
_target_: relative_threshold.RelativeThreshold
ratio: 0.5
max_boxes: 100
