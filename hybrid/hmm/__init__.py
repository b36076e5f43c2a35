"""HMM topology and state tying: the phonetic decision tree, the transition model and alignments."""
