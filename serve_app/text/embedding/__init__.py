"""A static embedding model: one vector per token, with no inference and no GPU."""
