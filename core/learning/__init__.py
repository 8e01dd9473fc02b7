"""Training: MAML and the supervised objectives, optimizers, the training loop and checkpoints."""
