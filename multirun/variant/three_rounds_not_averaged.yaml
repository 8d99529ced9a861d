# @package _global_
branch:
  rounds: 3
threshold:
  first_round_weight: 0
