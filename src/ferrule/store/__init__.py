"""The journal of conversations."""
