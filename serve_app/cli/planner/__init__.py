"""The capacity simulator of `weighbridge plan`."""
