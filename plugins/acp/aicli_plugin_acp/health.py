"""Ask an agent for its version, its login and its models, by opening a session with no prompt."""

import tempfile
from typing import Any

from aicli_core.api import Health, Host, Model, Probe
from aicli_plugin_acp import configured, rpc
from aicli_plugin_acp.opening import choices_of, option_of
from aicli_plugin_acp.rpc import at


def check_agent(probe: Probe, list_models: bool, host: Host, agent: str) -> Health:
    row = configured.row_of(host, agent)
    if row.problem:
        return Health(problems=(row.problem,))
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        probe.talk(*row.arguments, *row.last_arguments) as cli,
    ):

        def ask(method: str, params: object) -> dict[str, Any]:
            cli.send({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
            return cli.receive(id=method)

        about = ask("initialize", rpc.INITIALIZE).get("result")
        opened = ask("session/new", {"cwd": folder, "mcpServers": []})
    found = at(about, "agentInfo", "version") or at(about, "_meta", "agentVersion")
    version = str(found) if found else None
    if at(opened, "error", "code") == rpc.AUTH_REQUIRED:
        return Health(version=version, logged_in=False, problems=(f"Not logged in. {row.login}",))
    if "error" in opened:
        problem = f"It cannot open a session: {at(opened, 'error', 'message')}"
        return Health(version=version, problems=(problem,))
    names = [*choices_of(option_of(opened.get("result"), "model"))] if list_models else []
    if row.model_flag:  # Qwen's values also name the provider, which its flag does not take
        names = [name.rpartition("|")[2].partition("(")[0] for name in names]
    models = tuple(Model(name if name in row.models else f"{agent}:{name}") for name in names)
    return Health(version=version, logged_in=True, models=models or None)
