"""Cached recipe steps. Each reads input directories and writes one output directory."""
