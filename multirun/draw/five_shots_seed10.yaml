# @package _global_
shots: 5
seed: 10
