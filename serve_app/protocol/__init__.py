"""Wire formats: client requests, errors and `context_report`."""
