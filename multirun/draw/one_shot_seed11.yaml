# @package _global_
shots: 1
seed: 11
