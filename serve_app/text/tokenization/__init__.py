"""Token counting that reproduces the engine's chat template and tokenizer."""
