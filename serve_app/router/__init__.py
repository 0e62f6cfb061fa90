"""The Router: the single writer of budgets, replica load and control state."""
