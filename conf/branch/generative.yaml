name: generative
rounds: 0
