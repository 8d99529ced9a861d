name: pseudo
rounds: auto
