"""Steps that import, validate, beamform and augment datasets, and extract their features."""
