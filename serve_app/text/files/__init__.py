"""Extracts text from PDF, DOCX and text files."""
