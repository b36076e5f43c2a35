"""The saved ASR model: its components, its directory layout and its pronunciation lookup."""
