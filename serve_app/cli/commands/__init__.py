"""One module for each `weighbridge` command."""
