"""Read Codex's config files, and write overrides for them."""

import os
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from aicli_core.api import Refused, Variables

_VARIABLES = (
    *("CODEX_HOME", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_CA_CERTIFICATE"),
    *("OPENAI_*", "AWS_*", "AZURE_*"),
)


class _Provider(msgspec.Struct):
    env_key: str = ""


def home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()


def user_config() -> dict[str, Any]:
    return _read(home() / "config.toml")


def every_config(workdir: str) -> list[dict[str, Any]]:
    """Every config that may apply in `workdir`, the user's first, trusted or not."""
    system = Path(os.environ["PROGRAMDATA"], "OpenAI/Codex") if os.name == "nt" else "/etc/codex"
    paths = [Path(system, "config.toml"), Path(system, "managed_config.toml")]
    folder = Path(workdir).resolve()
    paths += [parent / ".codex/config.toml" for parent in (folder, *folder.parents)]
    return [user_config(), *map(_read, paths)]


def describe_variables() -> Variables:
    try:
        providers = msgspec.convert(user_config().get("model_providers", {}), dict[str, _Provider])
    except (Refused, msgspec.ValidationError):  # Codex itself reports a config that is broken
        providers = {}
    keys = tuple(provider.env_key for provider in providers.values() if provider.env_key)
    return Variables(patterns=_VARIABLES, configured=keys)


def overrides(values: dict[str, Any]) -> list[str]:
    return [word for key, value in values.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return msgspec.json.encode(value).decode().replace("\x7f", r"\u007f")  # the rest is as in JSON


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # Codex cannot read it either
        return {}
    except (OSError, ValueError) as error:
        raise Refused(f"Cannot read {path}: {error}. Fix or remove that file.") from None
