"""Text processing: tokenization, parsing, shrinking, spans and diffs."""
