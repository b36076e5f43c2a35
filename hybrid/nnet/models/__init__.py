"""Network architectures: the acoustic network, its encoders, the attention decoder and the denoiser."""
