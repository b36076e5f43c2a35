"""Evaluation steps: result collection, error analysis and robustness measurement."""
