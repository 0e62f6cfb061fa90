"""Aligns two contracts and classifies their differences."""
