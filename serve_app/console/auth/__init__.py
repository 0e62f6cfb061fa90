"""Console authentication, sessions and browser security checks."""
