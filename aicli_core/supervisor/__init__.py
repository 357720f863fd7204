"""The detached process that owns one job from the queue to its outcome."""
