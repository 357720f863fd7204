"""`providers.json`: which providers there are, and which one a model name means."""

from pathlib import Path
from typing import Any, Self

import msgspec

from aicli_core.api import Host, Job, Refused, read_json_object, replace_file
from aicli_plugin_direct_api import SHORTHANDS
from aicli_plugin_direct_api.paths import opencode_logins_path, providers_path
from aicli_plugin_direct_api.provider import Provider, keys_of, parse_provider

_EXAMPLE = '{"providers": {"NAME": {"base_url": "https://HOST/v1", "api_key_env": "VARIABLE"}}}'


class Providers:
    """Entries are checked one at a time, so that a bad one affects only itself."""

    def __init__(self, path: Path, entries: dict[str, Any], imported: bool = False) -> None:
        self.path = path
        self.entries = {name.strip(): entry for name, entry in entries.items()}
        self._imported = imported

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            document = read_json_object(path)
        except FileNotFoundError:
            return cls(path, _opencode_entries(), imported=True)
        except OSError as error:
            raise Refused(f"Cannot read {path}: {error.strerror}. Make it readable.") from None
        entries = document.get("providers", None if document else {})
        if not isinstance(entries, dict):
            raise Refused(f'{path} has no "providers" object. Write it as {_EXAMPLE}')
        return cls(path, entries)

    def keep_import(self) -> None:
        """Write what came from OpenCode. Keys are copied only once a job needs them."""
        if self._imported and not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            document = msgspec.json.encode({"providers": self.entries})
            replace_file(self.path, msgspec.json.format(document) + b"\n")

    def all_keys(self) -> list[str]:
        return [key for entry in self.entries.values() for key in keys_of(entry)]

    def split(self, name: str) -> tuple[str, str] | None:
        """The provider's name and its model: a shorthand first, then the longest name."""
        own = {provider.lower(): provider for provider in self.entries}
        prefixes = [
            (short, own.get(full) or own.get(short, full)) for short, full in SHORTHANDS.items()
        ]
        prefixes += [(known, known) for known in sorted(self.entries, key=len, reverse=True)]
        for prefix, provider in prefixes:
            head, model = name[: len(prefix) + 1], name[len(prefix) + 1 :]
            if model and head.lower() == f"{prefix.lower()}-":
                return provider, model
        return None

    def get(self, name: str) -> Provider:
        if name not in self.entries:
            settings = {name: {"api_key_env": f"{name.upper()}_API_KEY"}}
            example = msgspec.json.encode({"providers": settings}).decode()
            raise Refused(f"Provider {name!r} is not set up. Add it to {self.path}: {example}")
        try:
            return parse_provider(name, self.entries[name])
        except ValueError as error:
            raise Refused(f"Provider {name!r} in {self.path} cannot be used: {error}.") from None

    def resolve(self, name: str) -> tuple[Provider, str]:
        if parts := self.split(name):
            return self.get(parts[0]), parts[1]
        known = ", ".join(self.entries) or f"none. Write it as {_EXAMPLE}"
        raise Refused(
            f"direct-api needs a model named <provider>-<model>. Providers in {self.path}: {known}"
        )


def check_run(job: Job, host: Host) -> None:
    providers = Providers.read(providers_path(host))
    providers.resolve(job.target.model or "")
    providers.keep_import()


def describe_models(host: Host) -> dict[str, object]:
    facts: dict[str, object] = {}
    try:
        facts["providersConfig"] = str(path := providers_path(host))
        facts["providers"] = list(Providers.read(path).entries)
    except Refused as error:
        facts["error"] = str(error)
    return facts


def _opencode_entries() -> dict[str, Any]:
    """OpenCode's logins that are complete enough to use. A bad file is ignored."""
    try:
        logins = read_json_object(opencode_logins_path())
    except (OSError, Refused):
        return {}
    entries = {}
    for name, login in logins.items():
        try:
            provider = parse_provider(name, login)
        except ValueError:
            continue
        entries[name] = {"base_url": provider.base_url, "api_key": provider.key}
    return entries
