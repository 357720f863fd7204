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

from aicli_plugin_direct_api import EFFORTS
from aicli_plugin_direct_api.known import (
    ANTHROPIC_VERSION,
    KNOWN,
    PATHS,
    ApiFormat,
    Known,
    known_at,
)

_KEY_IN_URL = re.compile(r"(?i)//[^/:]*:([^/]+)@|[?&][\w-]*(?:key|token|secret|code)=([^&#]+)")
_OUR_BODY_KEYS = {"model", "messages", "stream", "stream_options", "tools"}
_PUBLIC_HEADER = re.compile(r"(?i)(^|-)(referer|title|user-agent|version|beta|accept)$")
_NUMBERS = {
    "temperature",
    "top_p",
    "seed",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "frequency_penalty",
    "presence_penalty",
}


class RetryPolicy(Struct, frozen=True, forbid_unknown_fields=True):
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 2
    initial_delay_ms: Annotated[float, Meta(ge=0)] = 1000


class Provider(Struct, frozen=True, kw_only=True):
    name: str
    base_url: str = ""
    api_format: ApiFormat | None = None
    api_key: str = ""
    api_key_env: str = ""
    headers: dict[str, str | int] = {}
    headers_env: dict[str, str] = {}
    reasoning_effort: str | None = None
    max_tool_loops: Annotated[int, Meta(ge=1, le=200)] = 30
    extra_body: dict[str, Any] = {}
    model_extra_body: dict[str, dict[str, Any]] = {}
    retry: RetryPolicy = RetryPolicy()
    replay_reasoning: bool | list[str] | None = None
    text_tool_calls: bool | list[str] | None = None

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

    @property
    def known(self) -> Known | None:
        """Who serves the models, directly or behind a gateway that bears their name."""
        return known_at(self.base_url) or KNOWN.get(self.name.lower())

    @property
    def format(self) -> ApiFormat:
        """The setting, else what the URL implies. Every gateway speaks chat completions."""
        path = urlsplit(self.base_url).path.rstrip("/")
        named = next((name for name, end in PATHS.items() if path.endswith(f"/{end}")), None)
        known = known_at(self.base_url)
        return self.api_format or named or (known.api_format if known else "chat_completions")

    def url(self, api_format: ApiFormat, path: str | None = None) -> str:
        """Keeps the query, and allows for a `base_url` that was copied with its endpoint."""
        parts = urlsplit(self.base_url)
        base = re.sub(f"/({'|'.join(PATHS.values())})$", "", parts.path.rstrip("/"))
        if api_format == "anthropic_messages" and not re.search(r"/v\d+$", base):
            base += "/v1"  # base URLs for this format are usually published without it
        return parts._replace(path=f"{base}/{path or PATHS[api_format]}").geturl()

    def request_headers(self, api_format: ApiFormat) -> dict[str, str]:
        headers = {"authorization": f"Bearer {self.key}"} if self.key else {}
        if api_format == "anthropic_messages":
            if known_at(self.base_url) == KNOWN["anthropic"]:
                headers.clear()  # a bearer token is OAuth there, while some gateways need one
            headers |= ANTHROPIC_VERSION
            if self.key:
                headers["x-api-key"] = self.key
        return headers | self.custom_headers

    @property
    def custom_headers(self) -> dict[str, str]:
        given = self.headers | {name: _variable(var) for name, var in self.headers_env.items()}
        return {name.strip().lower(): str(value).strip() for name, value in given.items()}

    def body_for(self, model: str) -> dict[str, Any]:
        return self.extra_body | self.model_extra_body.get(model, {})


def set_for(model: str, setting: bool | list[str] | None) -> bool | None:
    """Read a setting that is a switch or a list of models."""
    return model in setting if isinstance(setting, list) else setting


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
    if known := KNOWN.get(name.lower()):
        settings.setdefault("base_url", known.url)
    _read_choice(settings, "api_format", tuple(PATHS))
    _read_choice(settings, "reasoning_effort", EFFORTS)
    try:
        provider = msgspec.convert({**settings, "name": name}, Provider, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}. Correct or remove that setting") from None
    _check_url(provider.base_url)
    _check_key(provider)
    _check_headers(provider)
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
        elif setting == "headers":
            yield from map(_without_scheme, _secret_values(value))
    yield from (_without_scheme(_variable(variable)) for variable in key_variables_of(entry))


def key_variables_of(entry: object) -> Iterator[str]:
    for setting, value in _settings_of(entry if isinstance(entry, dict) else {}):
        if setting == "api_key_env" and isinstance(value, str):
            yield value
        elif setting == "headers_env":
            yield from _secret_values(value)


def _secret_values(headers: object) -> Iterator[str]:
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if isinstance(value, str) and not _PUBLIC_HEADER.search(name):
            yield value.strip()


def _without_scheme(credential: str) -> str:
    return re.sub(r"(?i)^(bearer|basic|token|api-?key) +", "", credential)


def _read_choice(settings: dict[str, Any], setting: str, choices: tuple[str, ...]) -> None:
    if setting in settings:
        given = _squash(str(settings[setting]))
        settings[setting] = next((choice for choice in choices if _squash(choice) == given), None)
        if settings[setting] is None:
            raise ValueError(f"{setting} must be one of {', '.join(choices)}")


def _settings_of(entry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for spelling, given in entry.items():
        value = given.strip() if isinstance(given, str) else given
        if (setting := _SETTINGS.get(_squash(spelling))) and value not in (None, ""):
            yield setting, value


def _variable(name: str) -> str:
    return os.environ.get(name.strip(), "").strip() if name else ""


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
    if provider.api_key_env and not provider.key:
        raise _unset(provider.api_key_env, "api_key_env")
    if not (provider.key or provider.is_local or provider.custom_headers):
        raise ValueError("it needs api_key or api_key_env. If the server takes none, any word does")
    if not re.fullmatch(r"[!-~]*", provider.key):
        raise ValueError("its key holds a space, a line break or a non-ASCII letter. Copy it again")


def _check_headers(provider: Provider) -> None:
    for variable in provider.headers_env.values():
        if not _variable(variable):
            raise _unset(variable, "headers_env")
    for name, value in provider.custom_headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise ValueError('a header\'s name is not one word. Write {"X-Name": "value"}')
        if not re.fullmatch(r"[ -~]*", value):
            raise ValueError(f"its header {name} holds a line break or a non-ASCII letter")


def _unset(variable: str, setting: str) -> ValueError:
    is_a_name = re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", variable)  # and not a pasted key
    return ValueError(
        f"{variable if is_a_name else 'the variable'}, which {setting} names, is not set. "
        "Set it where ai-cli is started (for an MCP server, in the client's `env`)"
    )
