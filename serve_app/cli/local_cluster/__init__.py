"""The private Ray cluster of `weighbridge up`."""
