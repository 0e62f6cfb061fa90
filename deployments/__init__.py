"""Thin Ray Serve classes around `serve_app`."""
