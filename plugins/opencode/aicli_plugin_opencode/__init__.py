"""Run OpenCode as an ai-cli agent."""
