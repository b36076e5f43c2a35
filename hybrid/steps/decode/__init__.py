"""Cached steps that decode a data set and rescore its lattices."""
