"""The loop, its driver and chats."""
