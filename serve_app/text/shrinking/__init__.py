"""Reduces a prompt to a token limit under an app's policy."""
