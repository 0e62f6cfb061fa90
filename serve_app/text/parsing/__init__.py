"""Parses a document into headings, clauses, passages and table rows."""
