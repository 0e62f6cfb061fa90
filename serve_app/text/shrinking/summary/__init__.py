"""Chunks, requests and validates model summaries."""
