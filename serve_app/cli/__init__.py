"""The `weighbridge` command-line interface."""
