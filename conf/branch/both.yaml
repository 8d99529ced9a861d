name: both
rounds: auto
