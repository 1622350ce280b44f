"""What a tool is, and how one call is checked and run. Knows no model."""
