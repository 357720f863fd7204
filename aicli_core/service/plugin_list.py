"""The `plugins` operation."""

from aicli_core.engine.context import Engine
from aicli_core.model.reports import PluginRow
from aicli_core.plugin.discovery import discover
from aicli_core.plugin.manager import disabled_names


def list_plugins(engine: Engine) -> list[PluginRow]:
    engine.hooks.check_declarations()
    rows = []
    for plugin in sorted(discover(engine.state_dir), key=lambda plugin: plugin.name):
        error = engine.plugins.errors.get(plugin.name)
        disabled = plugin.name in disabled_names()
        row: PluginRow = {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "status": "disabled" if disabled else "error" if error else "loaded",
            "hooks": [] if disabled or error else engine.plugins.hooks_of(plugin.name),
        }
        if error:
            row["error"] = error
        rows.append(row)
    return rows
