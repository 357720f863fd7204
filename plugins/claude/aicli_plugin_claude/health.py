"""Version, login, billing and live models."""

import os
from typing import Literal

from msgspec import Struct

from aicli_core.api import Health, Model, Probe, json_line_reader
from aicli_plugin_claude import control, describe_agent, match_model
from aicli_plugin_claude.command import WITHOUT_PARENT_SESSION


class Login(Struct, rename="camel"):
    logged_in: bool
    auth_method: str = ""
    api_key_source: str | None = None

    @property
    def billing(self) -> Literal["api_key", "subscription"] | None:
        """Claude prefers a key to a login. With a gateway's token, who pays is unknown."""
        if self.api_key_source or self.auth_method.startswith("api_key"):
            return "api_key"
        own_token = (
            "CLAUDE_CODE_OAUTH_TOKEN" in os.environ and "ANTHROPIC_AUTH_TOKEN" not in os.environ
        )
        has_plan = self.auth_method == "claude.ai" or (
            self.auth_method == "oauth_token" and own_token
        )
        return "subscription" if has_plan else None


def check_agent(probe: Probe, list_models: bool) -> Health:
    version = probe.version(env=WITHOUT_PARENT_SESSION)
    status = probe.run("auth", "status", env=WITHOUT_PARENT_SESSION)
    login = json_line_reader(Login)(status.stdout)
    problems = ("Not logged in. Run `claude auth login`, or set ANTHROPIC_API_KEY.",)
    return Health(
        version=version,
        logged_in=login.logged_in if login else None,
        billing=login.billing if login else None,
        models=_models(probe) if list_models else None,
        problems=problems if login and not login.logged_in else (),
        details={"apiKeySource": login.api_key_source} if login and login.api_key_source else {},
    )


def _models(probe: Probe) -> tuple[Model, ...]:
    models = {}
    for listed in control.ask(probe, "initialize").get("models", ()):
        efforts = tuple(listed.get("supportedEffortLevels", ()))
        for name in filter(None, (listed["value"], listed.get("resolvedModel"))):
            models[_as_typed(name)] = efforts
    return tuple(Model(name, efforts) for name, efforts in models.items())


def _as_typed(name: str) -> str:
    if name == "default":
        return "claude"
    return name if name in describe_agent().models or match_model(name) else f"claude:{name}"
