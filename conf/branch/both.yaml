name: both
rounds: 3
