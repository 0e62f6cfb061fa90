"""The CPU-bound jobs of the Estimator and Truncation, and their scheduling."""
