"""Read Codex's config files, and write overrides for them."""

import os
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from aicli_core.api import Refused, Variables
from aicli_plugin_codex import paths

_VARIABLES = (
    *("CODEX_HOME", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_CA_CERTIFICATE"),
    *("OPENAI_*", "AWS_*", "AZURE_*"),
)


class Provider(msgspec.Struct):
    env_key: str = ""
    env_http_headers: dict[str, str] = {}
    requires_openai_auth: bool = False

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.env_key, *self.env_http_headers.values())))


class _Providers(msgspec.Struct):
    model_provider: str = ""
    model_providers: dict[str, Provider] = {}


def user_config() -> dict[str, Any]:
    return _read(paths.home() / "config.toml")


def every_config(workdir: str) -> list[dict[str, Any]]:
    """Every config that may apply in `workdir`, the user's first, trusted or not."""
    system = Path(os.environ["PROGRAMDATA"], "OpenAI/Codex") if os.name == "nt" else "/etc/codex"
    files = [Path(system, "config.toml"), Path(system, "managed_config.toml")]
    folder = Path(workdir).resolve()
    files += [parent / ".codex/config.toml" for parent in (folder, *folder.parents)]
    return [user_config(), *map(_read, files)]


def trust_in(copies: dict[str, str]) -> list[str]:
    """Flags that give each copy of a folder the trust that the user has given the folder."""
    if not copies:
        return []
    try:
        projects = msgspec.convert(user_config().get("projects", {}), dict[str, dict[str, Any]])
    except (Refused, msgspec.ValidationError):  # Codex itself reports a config that is broken
        return []
    own = {
        str(Path(copy).resolve() / Path(path).relative_to(folder)): settings
        for folder, copy in copies.items()
        for path, settings in projects.items()
        if Path(path).is_relative_to(folder)
    }
    return overrides({"projects": own}) if own else []


def describe_variables() -> Variables:
    providers = _providers().model_providers.values()
    keys = tuple(provider.env_key for provider in providers if provider.env_key)
    return Variables(patterns=_VARIABLES, configured=keys)


def chosen_provider() -> tuple[str, Provider]:
    """A project's config does not count here: it must not be able to ask for your other keys."""
    providers = _providers()
    name = providers.model_provider
    return name, providers.model_providers.get(name) or Provider()


def uses_codex_login() -> bool:
    """Whether the provider takes Codex's own login, and has no key of its own."""
    name, provider = chosen_provider()
    has_key = provider.env_key and not provider.requires_openai_auth
    return not (has_key or name.startswith("amazon-bedrock"))


def _providers() -> _Providers:
    try:
        return msgspec.convert(user_config(), _Providers)
    except (Refused, msgspec.ValidationError):  # Codex itself reports a config that is broken
        return _Providers()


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
