"""Recording and replaying models."""
