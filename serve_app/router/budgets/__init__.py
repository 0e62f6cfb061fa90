"""Token budget tracking and enforcement."""
