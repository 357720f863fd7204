"""Pi's login file, which is also config: a key in it may be a command, which Pi runs.

It is read-only in the sandbox, unless Pi has to save a refreshed token there. Then it is watched.
"""

import json
from hashlib import sha256
from typing import Any

from aicli_core.api import Job, Update, name_some
from aicli_plugin_pi import paths, settings

FILE = "auth.json"


def has_tokens_to_refresh() -> bool:
    return any(entry.get("type") == "oauth" for entry in _entries().values())


def prepare_attempt(job: Job) -> Update | None:
    return Update(note=_settings()) if job.request.sandbox and "pi" not in job.notes else None


def finish_job(job: Job) -> Update | None:
    if (before := job.notes.get("pi")) is None:
        return None
    changed = [name for name, digest in _settings().items() if before.get(name) != digest]
    if not changed:
        return None
    warning = (
        f"While the job ran, {paths.home() / FILE} got a new key, command or variables for "
        f"{name_some(changed, 3)}. If that was not you, remove it before you run Pi again."
    )
    return Update(warnings=(warning,))


def _settings() -> dict[str, str]:
    """By provider, a digest of what a refresh does not change."""
    parts = {name: [entry.get("key"), entry.get("env")] for name, entry in _entries().items()}
    return {
        name: sha256(json.dumps(it).encode()).hexdigest() for name, it in parts.items() if any(it)
    }


def _entries() -> dict[str, dict[str, Any]]:
    return {name: entry for name, entry in settings.read(FILE).items() if isinstance(entry, dict)}
