"""Detects the tasks that need every line of a text, such as a translation."""
