"""The operations that MCP, the CLI and Python all offer."""
