"""Waveform augmentation: speed and volume perturbation, reverberation with RIRs, and additive noise."""
