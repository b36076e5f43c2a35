"""GMM acoustic models: scoring, Viterbi training, forced alignment, and LDA, MLLT and fMLLR transforms."""
