"""One entry of `providers.json`."""

import ipaddress
import json
import os
import re
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

DEFAULT_URLS = {
    "openrouter": "https://openrouter.ai/api/v1",
    "dashscope": "https://dashscope.aliyuncs.com/compatible-mode/v1",
}
_KEY_IN_URL = re.compile(r"(?i)//[^/:]*:([^/]+)@|[?&][\w-]*(?:key|token|secret|code)=([^&#]+)")
_OUR_BODY_KEYS = {"model", "messages", "stream", "stream_options", "tools"}
_NUMBERS = {
    "temperature",
    "top_p",
    "seed",
    "max_tokens",
    "max_completion_tokens",
    "frequency_penalty",
    "presence_penalty",
}


class RetryPolicy(Struct, frozen=True, forbid_unknown_fields=True):
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 2
    initial_delay_ms: Annotated[float, Meta(ge=0)] = 1000


class Provider(Struct, frozen=True, kw_only=True):
    name: str
    base_url: str = ""
    api_key: str = ""
    api_key_env: str = ""
    max_tool_loops: Annotated[int, Meta(ge=1, le=200)] = 30
    extra_body: dict[str, Any] = {}
    model_extra_body: dict[str, dict[str, Any]] = {}
    retry: RetryPolicy = RetryPolicy()
    replay_reasoning: bool | list[str] = False

    @property
    def key(self) -> str:
        return _variable(self.api_key_env) or self.api_key

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost"
        return address.is_loopback or address.is_unspecified

    def url(self, path: str) -> str:
        """Keeps the query, and allows for a `base_url` that was copied with its endpoint."""
        parts = urlsplit(self.base_url)
        base = parts.path.rstrip("/").removesuffix("/chat/completions")
        return parts._replace(path=f"{base}/{path}").geturl()

    def body_for(self, model: str) -> dict[str, Any]:
        return self.extra_body | self.model_extra_body.get(model, {})

    def replays_reasoning(self, model: str) -> bool:
        wanted = self.replay_reasoning
        return wanted if isinstance(wanted, bool) else model in wanted


def _squash(spelling: str) -> str:
    return re.sub(r"[\s_-]", "", spelling).lower()


_SETTINGS = {_squash(field): field for field in Provider.__struct_fields__ if field != "name"}
_SETTINGS |= {"key": "api_key", "token": "api_key"}


def parse_provider(name: str, entry: object) -> Provider:
    """Raises ValueError, with the fix. No message quotes a value, which could be a key."""
    if not isinstance(entry, dict):
        raise ValueError('it must be an object, such as {"base_url": "...", "api_key": "..."}')
    settings: dict[str, Any] = {}
    for setting, value in _settings_of(entry):
        if settings.setdefault(setting, value) != value:
            raise ValueError(f"it gives {setting} twice, in different spellings. Keep one")
    settings.setdefault("base_url", DEFAULT_URLS.get(name.lower(), ""))
    try:
        provider = msgspec.convert({**settings, "name": name}, Provider, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}. Correct or remove that setting") from None
    _check_url(provider.base_url)
    _check_key(provider)
    return replace(
        provider,
        extra_body=_checked_body(provider.extra_body),
        model_extra_body={
            model: _checked_body(body) for model, body in provider.model_extra_body.items()
        },
    )


def unknown_settings(entry: object) -> list[str]:
    names = entry if isinstance(entry, dict) else ()
    return [name for name in names if _squash(name) not in {*_SETTINGS, "type"}]


def keys_of(entry: object) -> Iterator[str]:
    """Every key that an entry names, even an entry that cannot be used."""
    for setting, value in _settings_of(entry if isinstance(entry, dict) else {"key": entry}):
        if setting == "api_key" and isinstance(value, str):
            yield value
        elif setting == "base_url" and isinstance(value, str):
            yield from filter(None, chain(*_KEY_IN_URL.findall(value)))
    yield from map(_variable, key_variables_of(entry))


def key_variables_of(entry: object) -> list[str]:
    settings = _settings_of(entry) if isinstance(entry, dict) else ()
    return [value for name, value in settings if name == "api_key_env" and isinstance(value, str)]


def _settings_of(entry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for spelling, given in entry.items():
        value = given.strip() if isinstance(given, str) else given
        if (setting := _SETTINGS.get(_squash(spelling))) and value not in (None, ""):
            yield setting, value


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip() if name else ""


def _checked_body(body: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's own numbers may be quoted. Other fields are the provider's, and go as they are."""
    if taken := sorted(_OUR_BODY_KEYS & body.keys()):
        raise ValueError(f"an extra body may not set {', '.join(taken)}. Remove that")
    checked = {}
    for field, value in body.items():
        kind = int | float | None if field in _NUMBERS else Any
        try:
            checked[field] = msgspec.convert(value, kind, strict=False)
            json.dumps(checked[field], allow_nan=False)
        except ValueError:
            raise ValueError(f"{field} in an extra body needs a number, such as 0.5") from None
    return checked


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ValueError("it needs a base_url that is a full URL, such as http://localhost:8080/v1")


def _check_key(provider: Provider) -> None:
    variable = provider.api_key_env
    if variable and not provider.key:
        named = (
            variable if re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", variable) else "the variable"
        )
        raise ValueError(
            f"{named}, which api_key_env names, is not set. Set it where ai-cli is started "
            "(for an MCP server, in the client's `env`)"
        )
    if not provider.key and not provider.is_local:
        raise ValueError("it needs api_key or api_key_env. If the server takes none, any word does")
    if not re.fullmatch(r"[!-~]*", provider.key):
        raise ValueError("its key holds a space, a line break or a non-ASCII letter. Copy it again")
