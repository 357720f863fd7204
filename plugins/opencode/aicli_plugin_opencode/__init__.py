"""Run OpenCode as an ai-cli agent."""

from aicli_core.api import IMAGE_TYPES, Agent, Binary, Claim, Rank, Refused, hookimpl, lazy_hook
from aicli_plugin_opencode import paths


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="opencode",
        patient_mcp_clients=("opencode",),  # progress notifications extend its 60 s
        binary=Binary(
            "opencode",
            overrides=("OPENCODE_CLI_NAME",),
            locations=("~/.opencode/bin/opencode",),
            install="npm install -g opencode-ai",
        ),
        models=("opencode",),
        efforts=("minimal", "low", "medium", "high", "xhigh", "max"),
        # "workspace" takes the sandbox: its file tools follow symbolic links out of the folder.
        access=("read-only", "full"),
        private=paths.private(),
        running_usage="cost",
        forks="on_request",
        resumes_elsewhere=False,
        system_prompt=True,
        steers=True,
        media_types=(*IMAGE_TYPES, "application/pdf"),
        takes_dirs=True,  # `--auto` lets its tools leave the folder
        takes_args=True,
        dynamic_models={
            "explicitPrefix": "oc-",
            "explicitPattern": "oc-<provider/model>",
            "discoveryCommand": "opencode models",
            "modelsAreDynamic": True,
        },
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    if not name.lower().startswith("oc-"):
        return None
    provider, _, model = name[3:].partition("/")
    if not all(half and half == half.strip() for half in (provider, model)):
        raise Refused(
            f"Model {name!r} is incomplete. Write oc-<provider/model>, with a name that "
            "`opencode models` lists."
        )
    return Claim(Rank.PREFIX, name[3:])


describe_variables = lazy_hook("aicli_plugin_opencode.settings.describe_variables")
build_command = lazy_hook("aicli_plugin_opencode.command.build_command")
parse_output = lazy_hook("aicli_plugin_opencode.stream.parse_output")
send_message = lazy_hook("aicli_plugin_opencode.steering.send_message")
interrupt_turn = lazy_hook("aicli_plugin_opencode.steering.interrupt_turn")
parse_exit = lazy_hook("aicli_plugin_opencode.stream.parse_exit")
review_attempt = lazy_hook("aicli_plugin_opencode.startup.review_attempt")
check_agent = lazy_hook("aicli_plugin_opencode.health.check_agent")
