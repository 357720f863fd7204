"""Run Gemini CLI as an ai-cli agent."""
