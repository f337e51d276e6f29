"""The one training loop, with its device, progress, checkpoints and processes."""
