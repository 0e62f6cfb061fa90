"""Reconstructs paragraphs and tables from the characters and lines of a PDF."""
