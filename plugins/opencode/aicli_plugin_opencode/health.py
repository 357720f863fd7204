"""OpenCode's version, credentials and models."""

import re

from msgspec import Raw, Struct

from aicli_core.api import Health, Model, Probe, json_line_reader


class _Described(Struct):
    variants: dict[str, Raw] = {}


_read_description = json_line_reader(_Described)


def check(probe: Probe, list_models: bool) -> Health:
    version = probe.run("--version")
    if version.exit_code:
        fix = "Reinstall OpenCode."
        return Health(problems=(f"`opencode --version` failed: {version.stderr[-300:]} {fix}",))
    # Stored credentials end in their type, and those in the environment in the variable's name.
    listing = probe.run("auth", "list").stdout
    credentials = re.findall(r"(?m)^\S +(.+) (api|oauth|wellknown|[A-Z][A-Z\d]*_\w+)$", listing)
    subscribed = {kind == "oauth" for _, kind in credentials}
    return Health(
        version=version.stdout.strip() or None,
        # Free, local and configured providers work with no credentials.
        logged_in=True if credentials else None,
        billing=None if len(subscribed) != 1 else "subscription" if any(subscribed) else "api_key",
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
