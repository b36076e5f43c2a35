"""Commands that print their results or write them directly, without the step cache."""
