"""A suite's results, for people and for programs."""
