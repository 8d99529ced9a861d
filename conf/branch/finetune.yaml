name: finetune
rounds: 0
