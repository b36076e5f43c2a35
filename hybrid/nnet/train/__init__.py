"""Network training: the trainer, optimizers, checkpoints, data parallelism and fine-tuning."""
