"""Runs the real agent CLIs against a scripted model."""
