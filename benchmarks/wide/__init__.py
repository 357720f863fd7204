"""Every feature, at its usual size and at ten times that. Linux only."""
