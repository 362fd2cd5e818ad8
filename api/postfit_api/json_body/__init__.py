"""JSON request bodies, with inline `data` read straight into an Arrow table."""
