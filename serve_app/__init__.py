"""The gateway's logic. Ray Serve wraps it in `deployments`."""
