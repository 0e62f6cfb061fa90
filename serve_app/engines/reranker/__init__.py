"""Cross-encoder, embedding and token-classification models, and their client."""
