"""A support desk on FastAPI. The manual's page on it says how to run it."""
