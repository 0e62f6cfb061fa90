"""Aggregates ledger rows into per-period sums."""
