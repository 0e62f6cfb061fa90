"""HTML pages: thin views over the service layer."""
