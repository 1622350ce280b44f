"""The caller's guards and approval rules."""
