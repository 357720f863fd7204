"""Replies as a person sees them on a terminal."""
