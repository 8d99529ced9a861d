# @package _global_
branch:
  rounds: 3
