name: zero_shot
rounds: 0
