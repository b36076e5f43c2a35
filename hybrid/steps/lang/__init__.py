"""Cached steps that build lang directories, n-gram LMs, G2P models and decoding graphs."""
