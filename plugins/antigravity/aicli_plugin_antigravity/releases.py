"""Which release of agy is installed, and what it offers."""

import os
import re

from aicli_core.api import Agent, Health, Host, Model, Probe, Refused, one_line

Release = tuple[int, ...]

UNKNOWN: Release = ()
JSON_AND_MODELS: Release = (1, 1, 9)
QUOTA_AS_JSON: Release = (1, 2, 1)
PIPES_ON_WINDOWS: Release = (1, 5, 13)

_CACHE_KEY = "antigravity/release"


def is_text_only(release: Release) -> bool:
    """An unknown release counts as new. If it is old, it rejects the flags with an error."""
    return UNKNOWN < release < JSON_AND_MODELS


def name_of(release: Release) -> str:
    return ".".join(map(str, release))


def release_in(text: str) -> Release:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else UNKNOWN


def installed_release(agent: Agent, program: tuple[str, ...], host: Host) -> Release:
    """The release, cached until the program's file changes: agy updates itself in place."""
    try:
        file = os.stat(program[-1])
        stamp = [*program, file.st_size, file.st_mtime_ns]
        cached = host.load(_CACHE_KEY)
        if cached and cached["stamp"] == stamp:
            return tuple(cached["release"])
        release = release_in(Probe(agent).version())
    except (OSError, Refused):
        return UNKNOWN
    if release:
        host.save(_CACHE_KEY, {"stamp": stamp, "release": release})
    return release


def check_agent(probe: Probe, list_models: bool) -> Health:
    version = probe.version()
    release = release_in(version)
    if is_text_only(release):
        limits = "no session id, usage or choice of model"
        return Health(version=version, problems=(f"agy {version} has {limits}. Run `agy update`.",))
    if not list_models:
        return Health(version=version)
    reply = probe.run("models")
    # The prefix keeps ids such as claude-sonnet-4-6 from being routed to another agent.
    ids = re.findall(r"(?m)^([a-z0-9][a-z0-9.-]*)(?:\t.*)?$", reply.stdout)
    if reply.exit_code or not ids:
        said = one_line(reply.stderr or reply.stdout) or "nothing"
        problem = f"`agy models` listed no model. It said: {said}. Run `agy` to sign in."
        return Health(version=version, problems=(problem,))
    return Health(version=version, models=tuple(Model(f"agy-{model}") for model in ids))
