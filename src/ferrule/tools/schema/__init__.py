"""A tool's parameters, as JSON Schema and as Python types."""
