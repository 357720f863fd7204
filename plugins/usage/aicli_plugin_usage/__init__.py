"""What is left of each agent's quota, and what jobs have spent."""

from aicli_core.api import lazy_hook

AICLI_STAYS_LOCAL = True

finish_job = lazy_hook("aicli_plugin_usage.spend.finish_job")
register_tools = lazy_hook("aicli_plugin_usage.tool.register_tools")
register_commands = lazy_hook("aicli_plugin_usage.command.register_commands")
