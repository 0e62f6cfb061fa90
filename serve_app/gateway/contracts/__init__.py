"""The logic of `/v1/spans`, `/v1/analyze` and `/v1/diff`."""
