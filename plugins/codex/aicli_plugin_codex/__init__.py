"""Run Codex CLI as an ai-cli agent."""
