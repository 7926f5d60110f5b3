"""One small adapter for each array library."""
