"""Measuring and simulating models."""
