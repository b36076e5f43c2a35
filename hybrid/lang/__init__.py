"""Lexicons, phone sets, tokenizers and grapheme-to-phoneme (G2P) models: Kaldi's `lang`."""
