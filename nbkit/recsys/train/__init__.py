"""Training: the options, the losses, the epoch loop, checkpoints and several ranks."""
