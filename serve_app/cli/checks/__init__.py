"""The checks that `weighbridge check` runs."""
