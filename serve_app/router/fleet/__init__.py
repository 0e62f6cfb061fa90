"""Replica registration, health, load and scaling from zero."""
