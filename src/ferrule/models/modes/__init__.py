"""How tools reach a model: through its API, in its prompt, or in its prompt under a grammar."""
