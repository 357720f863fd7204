"""OpenCode's version, credentials and models."""

import re
from typing import Literal

from msgspec import Raw, Struct

from aicli_core.api import Health, Model, Probe, json_line_reader


class _Described(Struct):
    variants: dict[str, Raw] = {}


_read_description = json_line_reader(_Described)


def check_agent(probe: Probe, list_models: bool) -> Health:
    version = probe.version()
    # Stored credentials end in their type, and those in the environment in the variable's name.
    listing = probe.run("auth", "list").stdout
    credentials = re.findall(r"(?m)^\S +(.+) (api|oauth|wellknown|[A-Z][A-Z\d]*_\w+)$", listing)
    billings: set[Literal["api_key", "subscription"]] = {
        "subscription" if kind == "oauth" else "api_key" for _, kind in credentials
    }
    return Health(
        version=version,
        # Free, local and configured providers work with no credentials.
        logged_in=True if credentials else None,
        billing=billings.pop() if len(billings) == 1 else None,
        models=_models(probe) if list_models else None,
        details={"providers": sorted({name for name, _ in credentials})} if credentials else {},
    )


def _models(probe: Probe) -> tuple[Model, ...] | None:
    """Each name is on a line of its own, above an indented JSON object."""
    listing = probe.run("models", "--verbose").stdout
    models = tuple(
        Model(f"oc-{name}", tuple((_read_description(description) or _Described()).variants))
        for name, description in re.findall(r"(?ms)^(\S+/[^\n]+)\n(\{$.*?^\})", listing)
    )
    return models or None
