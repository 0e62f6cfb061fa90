"""Messages between deployments."""
