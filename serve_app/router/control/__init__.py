"""Runtime changes to the config: policies, grants, the circuit breaker and rollouts."""
