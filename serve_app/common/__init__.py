"""Utilities with no dependency on the other layers: cache, logging, ports, serialization."""
