"""Pictures, and the report."""
