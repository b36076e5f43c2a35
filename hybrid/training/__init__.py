"""Training procedures: datasets, acoustic training, fine-tuning, compression and denoiser training.

`config`, `alignment`, `dataset` and `fine_tuning_context` do not import torch, so a command can check
whether its step is up to date without loading it. The other modules import torch.
"""
