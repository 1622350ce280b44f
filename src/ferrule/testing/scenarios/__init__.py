"""Conversations to try, and what to expect of them."""
