"""One `Trainer.fit`: its data, its trainable weights and its saved model."""
