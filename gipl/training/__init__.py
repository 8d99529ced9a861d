"""One `Trainer.fit`: its data, its optimiser, its callbacks and its processes."""
