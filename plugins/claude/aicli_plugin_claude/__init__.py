"""Run Claude Code as an ai-cli agent."""
