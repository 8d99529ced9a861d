# @package _global_
branch:
  rounds: auto
