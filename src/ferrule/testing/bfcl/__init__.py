"""Runs and scores cases in the format of the Berkeley Function Calling Leaderboard."""
