"""The loop, its runner and chats."""
