"""Neural acoustic and language models: architectures, losses, training and export."""
