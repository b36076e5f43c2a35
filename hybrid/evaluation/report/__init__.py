"""The HTML report that compares systems."""
