"""The inner loop, the meta-step, the trainer and its files."""
