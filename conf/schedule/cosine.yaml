name: cosine
_target_: gipl.training.schedule.WarmupCosine
warmup_share: 0.05  # of a stage's or round's steps, over which the learning rate rises
