"""The request path, from the HTTP ingress to the engine."""
