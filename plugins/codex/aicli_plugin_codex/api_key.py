"""Log Codex in with CODEX_API_KEY, which `codex exec` reads and `codex app-server` does not.

The server takes a key only in a request, and all that a job writes to its agent is kept on disk.
So the request is written with no key, and `key_filter` puts the key in on its way to Codex.
"""

import os

from aicli_core.api import Failure, python_command
from aicli_plugin_codex import config, key_filter
from aicli_plugin_codex.records import Result

_IN_MEMORY = "ephemeral"

FLAGS = config.overrides({"cli_auth_credentials_store": _IN_MEMORY})
REQUESTS = (
    {"id": "configRequirements/read", "method": "configRequirements/read"},
    key_filter.LOGIN,
)
CANNOT_USE = Failure(
    "auth",
    "Your organisation's requirements make Codex save every login, so CODEX_API_KEY would replace "
    "yours. Unset it, and use `codex login`.",
)


def is_wanted() -> bool:
    return bool(os.environ.get(key_filter.VARIABLE)) and config.uses_codex_login()


def launcher() -> list[str]:
    return list(python_command(key_filter.__name__))


def would_be_saved(result: Result) -> bool:
    store = result.requirements and result.requirements.cli_auth_credentials_store
    return store not in (None, _IN_MEMORY)
