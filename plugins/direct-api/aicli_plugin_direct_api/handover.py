"""How the agent's process gets its provider: in a variable, so that no key is written to disk."""

import json
import os

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aicli_core.api import Fingerprint, Secrets
from aicli_plugin_direct_api.provider import Provider, key_variables_of, keys_of
from aicli_plugin_direct_api.providers import Providers

_VARIABLE = "AI_CLI_DIRECT_API_PROVIDER"


class Handover(Struct, frozen=True):
    """`keys` are to be redacted, and so are the keys that `fingerprints` stand for."""

    provider: Provider
    model: str
    keys: list[str]
    fingerprints: tuple[Fingerprint, ...]


def hand_over(providers: Providers, name: str, *, sandboxed: bool) -> dict[str, str | None]:
    """The changes to the job's environment, which loses every other variable that has a key."""
    provider, model = providers.resolve(name)
    filled = replace(
        provider,
        api_key=provider.key,
        api_key_env="",
        headers=dict(provider.custom_headers),
        headers_env={},
    )
    every_key = providers.all_keys()
    # A shell can read its parent's environment, so a sandbox must not get the others' keys at all.
    given = list(keys_of(providers.entries[provider.name])) if sandboxed else every_key
    withheld = Secrets(key for key in every_key if key not in given)
    handover = Handover(filled, model, given, withheld.fingerprints)
    secrets = Secrets(every_key)
    names = [name for entry in providers.entries.values() for name in key_variables_of(entry)]
    names += [name for name, value in os.environ.items() if secrets.count(value)]
    removed: dict[str, str | None] = {name: None for name in names if name in os.environ}
    return removed | {_VARIABLE: json.dumps(msgspec.to_builtins(handover))}


def take_over() -> Handover:
    """Takes it out of the environment, which the model's commands inherit."""
    return msgspec.json.decode(os.environ.pop(_VARIABLE), type=Handover)
