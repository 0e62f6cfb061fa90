"""The Ingress's ASGI application and endpoint handlers."""
