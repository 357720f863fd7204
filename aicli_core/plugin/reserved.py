"""The names that the core uses, and that no plugin may take. A test keeps the lists true."""

from aicli_core.model.replies import JobResult

RESULT_KEYS = frozenset(JobResult.__annotations__)
OUTPUT_KEYS = frozenset({"message", "session_id", "tools"})
# The replies of `models` and `doctor` have agents' ids beside these keys.
AGENT_IDS = frozenset(
    {"aliases", "dynamicModelBackends", "default", "agents", "userConfig", "roles", "rolesError"}
    | {"checks", "backends", "sandbox", "config", "state", "plugins", "others"}
)

# Every spelling of each argument of `run`: in Python, over MCP and on the command line.
RUN_ARGUMENTS = frozenset(
    [
        "prompt",
        "prompt_file",
        "work_folder",
        "workFolder",
        "cwd",
        "model",
        "models",
        "each",
        "reasoning_effort",
        "session_id",
        "fork",
        "system_prompt",
        "access",
        "name",
        "timeout",
        "after",
        "on",
        "attach",
        "dirs",
        "agent_args",
        "wait",
        "context",
        "item",
        "step",
        "were_preset",
        "each_file",
        "text",
        "json",
        "as_json",
        "help",
        "h",
    ]
)
KEYS = frozenset({"k", "q"})  # to kill a job and to quit, wherever job controls are shown
TOOLS = frozenset(
    [
        "run",
        "send",
        "wait",
        "get_result",
        "peek",
        "list_processes",
        "kill_process",
        "retry",
        "cleanup_processes",
        "models",
        "doctor",
        "set_config",
    ]
)
COMMANDS = frozenset(
    [
        "run",
        "send",
        "wait",
        "result",
        "logs",
        "peek",
        "ps",
        "kill",
        "retry",
        "cleanup",
        "models",
        "doctor",
        "config",
        "plugins",
        "completion",
        "mcp",
        "help",
    ]
)
