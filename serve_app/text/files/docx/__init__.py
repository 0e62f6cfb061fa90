"""Reads the text of a Word document, as it is with all tracked changes accepted."""
