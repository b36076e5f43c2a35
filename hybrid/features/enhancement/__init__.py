"""Speech enhancement: beamforming, Wiener filtering and a denoising autoencoder."""
