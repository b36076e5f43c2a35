"""Training data for acoustic networks: chunk sampling and feature augmentation."""
