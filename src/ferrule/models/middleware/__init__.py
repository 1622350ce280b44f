"""Ferrule's own middleware around a model."""
