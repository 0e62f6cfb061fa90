"""Pydantic schemas for the Serve config file, and the built-in span types."""
