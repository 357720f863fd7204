"""`ai-cli setup`: register the MCP server with the clients on this machine."""

from aicli_core.api import lazy_hook

register_commands = lazy_hook("aicli_plugin_setup.command.register_commands")
