"""Read-only usage queries for the console and `weighbridge audit`."""
