"""Neural language models for n-best rescoring."""
