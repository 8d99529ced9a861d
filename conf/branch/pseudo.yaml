name: pseudo
rounds: 3
