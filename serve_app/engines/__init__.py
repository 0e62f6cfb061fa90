"""Launches, supervises and probes model servers."""
