"""Admission: leases, the fair queue and replica selection."""
