"""Runs a checked call, through its middleware."""
