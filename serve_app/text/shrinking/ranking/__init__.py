"""Scores passages against the request's query."""
