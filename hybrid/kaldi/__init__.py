"""Readers and writers of Kaldi's file formats: tables, models, trees, lattices and dict directories."""
