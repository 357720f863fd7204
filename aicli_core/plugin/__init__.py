"""Find and load plugins, call their hooks, and check what they answer."""
