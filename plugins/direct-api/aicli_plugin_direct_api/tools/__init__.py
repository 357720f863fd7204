"""The tools that a job has. Its access level decides both which are offered and which run."""

from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_ai.tools import ToolDefinition

from aicli_plugin_direct_api.tools.files import EditFile, ListDir, ReadFile, WriteFile
from aicli_plugin_direct_api.tools.git import Git
from aicli_plugin_direct_api.tools.search import Glob, Grep
from aicli_plugin_direct_api.tools.shell import Bash
from aicli_plugin_direct_api.tools.workspace import (
    Denied,
    Result,
    Tool,
    ToolError,
    Workspace,
    printable,
)

TOOLS: dict[str, type[Tool]] = {
    "read_file": ReadFile,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "grep": Grep,
    "glob": Glob,
    "list_dir": ListDir,
    "bash": Bash,
    "git": Git,
}


class Toolbox:
    def __init__(self, workspace: Workspace, enabled: bool = True) -> None:
        self._workspace = workspace
        self._offered = {
            name: tool
            for name, tool in TOOLS.items()
            if enabled and tool.is_offered(workspace.access, workspace.sandboxed)
        }
        self.schemas = [_schema(name, tool) for name, tool in self._offered.items()]

    def run(self, name: str, arguments: dict[str, Any] | None) -> Result:
        """Whatever goes wrong is a result, for the model to act on."""
        try:
            result = self._prepare(name, arguments).run(self._workspace)
        except ToolError as error:
            result = Result(str(error), "failed", denied=isinstance(error, Denied))
        except (OSError, ValueError, OverflowError, RecursionError) as error:
            result = Result(f"{name} failed: {error}", "failed")
        return replace(result, text=self._workspace.secrets.redact(printable(result.text)))

    def _prepare(self, name: str, arguments: dict[str, Any] | None) -> Tool:
        if name not in self._offered:
            if name not in TOOLS:
                raise ToolError(f"There is no tool {name!r}. Use: {', '.join(self._offered)}.")
            if name == "git" and "bash" in self._offered:
                raise ToolError("There is no tool 'git'. Run git with bash.")
            reason = f"its access is {self._workspace.access}" if self._offered else "[no-tools]"
            raise Denied(f"This job cannot use {name} ({reason}).")
        if arguments is None:
            raise ToolError("The arguments were not a valid JSON object. Send the call again.")
        given = {key: value for key, value in arguments.items() if value is not None}
        return msgspec.convert(given, self._offered[name], strict=False)


def _schema(name: str, tool: type[Tool]) -> ToolDefinition:
    [schema] = msgspec.json.schema_components([tool])[1].values()
    parameters = {key: schema[key] for key in ("type", "properties", "required")}
    return ToolDefinition(
        name=name,
        description=schema["description"],
        parameters_json_schema=parameters,
        strict=False,  # a strict tool has no optional arguments
    )
