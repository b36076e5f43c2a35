"""Token-passing Viterbi beam search, for decoding and forced alignment."""
