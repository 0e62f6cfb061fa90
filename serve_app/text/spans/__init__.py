"""Detects typed spans in a contract."""
