"""The `plugins` operation."""

from aicli_core.engine.context import Engine
from aicli_core.model.reports import PluginRow
from aicli_core.plugin.discovery import discover
from aicli_core.plugin.manager import disabled_names


def list_plugins(engine: Engine) -> list[PluginRow]:
    engine.hooks.check_declarations()
    plugins = engine.plugins
    rows: list[PluginRow] = []
    for plugin in sorted(discover(engine.state_dir), key=lambda plugin: plugin.name):
        error = plugins.errors.get(plugin.name) or plugins.refusals.get(plugin.name)
        if rows and rows[-1]["name"] == plugin.name:
            error = f"{rows[-1]['distribution']} already has a plugin of this name. Rename it."
        is_loaded = plugins.loaded.get(plugin.name) == plugin
        disabled = plugin.name in disabled_names()
        row: PluginRow = {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "status": "disabled" if disabled else "error" if error else "loaded",
            "hooks": plugins.hooks_of(plugin.name) if is_loaded else [],
        }
        if error:
            row["error"] = error
        rows.append(row)
    return rows
