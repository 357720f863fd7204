"""Run Pi as an ai-cli agent."""

from aicli_core.api import (
    IMAGE_TYPES,
    Agent,
    Binary,
    Claim,
    Job,
    Rank,
    Refused,
    hookimpl,
    lazy_hook,
)
from aicli_plugin_pi import paths

EFFORTS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="pi",
        running_usage="cost",
        binary=Binary(
            "pi",
            overrides=("PI_CLI_NAME",),
            install="npm install -g @earendil-works/pi-coding-agent",
        ),
        models=("pi",),
        efforts=EFFORTS,
        access=("read-only", "full"),
        private=paths.private(),
        forks="on_request",
        resumes_elsewhere=False,
        system_prompt=True,
        steers=True,
        media_types=IMAGE_TYPES,
        takes_dirs=True,  # its tools have no limits of their own
        takes_args=True,
        dynamic_models={
            "explicitPrefix": "pi-",
            "explicitPattern": "pi-<provider/model>",
            "discoveryCommand": "pi --list-models",
            "modelsAreDynamic": True,
        },
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    if not name.lower().startswith("pi-"):
        return None
    provider, _, model = name[3:].partition("/")
    return Claim(Rank.PREFIX, name[3:]) if provider and model else None


@hookimpl
def check_run(job: Job) -> None:
    if job.request.access == "read-only" and not job.request.sandbox:
        raise Refused(
            "Pi can be read-only only in a sandbox, as a project's settings can make it write "
            "there. `ai-cli doctor` says how to get one. Or use another agent."
        )


describe_variables = lazy_hook("aicli_plugin_pi.needs.describe_variables")
build_command = lazy_hook("aicli_plugin_pi.command.build_command")
send_message = lazy_hook("aicli_plugin_pi.rpc.send_message")
interrupt_turn = lazy_hook("aicli_plugin_pi.rpc.interrupt_turn")
parse_output = lazy_hook("aicli_plugin_pi.rpc.parse_output")
parse_exit = lazy_hook("aicli_plugin_pi.rpc.parse_exit")
prepare_attempt = lazy_hook("aicli_plugin_pi.login.prepare_attempt")
finish_job = lazy_hook("aicli_plugin_pi.login.finish_job")
check_agent = lazy_hook("aicli_plugin_pi.health.check_agent")
