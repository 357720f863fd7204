"""Hold Gemini CLI to a level with a policy. An approval mode would keep the user's allow rules."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import suppress

from aicli_core.api import Launch, Refused, git_reading, write_private
from aicli_plugin_gemini import paths

_APPROVAL_MODES = {"read-only": "default", "workspace": "auto_edit"}
_SHELL = "run_shell_command"
# Leaving plan mode switches every approval off, and sub-agents can have MCP servers of their own.
_UNCONFINED_TOOLS = ["enter_plan_mode", "exit_plan_mode", "invoke_agent", "save_memory", "mcp_*"]
_EDITING_TOOLS = ["write_file", "replace"]


def restrict(launch: Launch) -> tuple[list[str], dict[str, str | None]]:
    """The flags and variables for this level."""
    policy = launch.job_dir / "gemini-policy.toml"
    if "," in str(policy):
        raise Refused(
            f"Gemini cannot load {policy}, which enforces access {launch.access!r}, because of "
            "the comma. Set AI_CLI_STATE_DIR to a folder without one."
        )
    # Settings are read before --skip-trust counts, so this leaves out the project's hooks.
    variables: dict[str, str | None] = {"GEMINI_CLI_TRUST_WORKSPACE": "false"}
    denied = _UNCONFINED_TOOLS + (_EDITING_TOOLS if launch.access == "read-only" else [])
    rules = [_rule(denied, "deny")]
    if launch.sandboxed and not _user_denies_git():
        rules += _git_only()
        variables |= git_reading.variables()
    else:
        rules.append(_rule(_SHELL, "deny"))
    write_private(policy, "\n".join(rules).encode())
    flags = [
        f"--approval-mode={_APPROVAL_MODES[launch.access]}",
        f"--policy={policy}",  # first, to win ties
        f"--policy={paths.home() / 'policies'}",  # the flag would otherwise drop the user's own
        "--allowed-mcp-server-names=ai-cli-allows-none",  # an empty list allows all
    ]
    return flags, variables


def _git_only() -> Iterator[str]:
    """The first rule that matches wins. Patterns are tried on the command as a JSON string."""
    yield _rule(_SHELL, "deny", commandRegex=f".*{git_reading.FORBIDDEN}")
    allowed = git_reading.ALLOWED.replace('"', r'\\"')
    yield _rule(_SHELL, "allow", commandRegex=f'{allowed}"\\x00')
    # With no pattern, Gemini would withdraw the tool.
    yield _rule(_SHELL, "deny", argsPattern=".")


def _rule(tools: str | list[str], decision: str, **pattern: str) -> str:
    fields = {"toolName": tools, "decision": decision, "priority": 999, **pattern}
    if pattern and decision == "deny":
        fields["denyMessage"] = git_reading.RULE
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(it)}\n" for key, it in fields.items())


def _user_denies_git() -> bool:
    """Our rule that allows git would outrank theirs, so then there is no shell at all."""
    for path in (paths.home() / "policies").glob("*.toml"):
        with suppress(OSError, ValueError, TypeError, AttributeError):  # Gemini reports these
            for rule in tomllib.loads(path.read_text("utf-8-sig")).get("rule", ()):
                tools = rule.get("toolName")
                limits = [rule.get(key) for key in ("commandPrefix", "commandRegex", "argsPattern")]
                on_shell = _SHELL in tools or (tools == "*" and "mcpName" not in rule)
                on_git = "git" in str(limits) or not any(limits)
                if rule.get("decision") == "deny" and on_shell and on_git:
                    return True
    return False
