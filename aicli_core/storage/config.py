"""Read `config.json`. Each operation reads it once, so edits take effect at once."""

import errno
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from aicli_core.model.errors import Refused
from aicli_core.model.jobs import ACCESS_LEVELS, Access

FILE_NAME = "config.json"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)

_LARGEST = 2**53
_Positive = Annotated[int, Meta(ge=1, le=_LARGEST)]


class Config(Struct, frozen=True, rename="camel"):
    default_model: str | None = None
    default_reasoning_effort: str | None = None
    alias_reasoning_effort: dict[str, str] = {}
    alias_model: dict[str, str] = {}
    max_access: Access = "full"
    max_concurrent: _Positive = 16
    max_queued: Annotated[int, Meta(ge=0, le=_LARGEST)] = 256
    max_depth: _Positive = 2
    job_timeout_sec: Annotated[float, Meta(ge=0, le=_LARGEST)] = 14400
    max_log_bytes: _Positive = 2 * 1024**3


KEYS: tuple[str, ...] = Config.__struct_encode_fields__
ALIAS_KEYS = ("aliasModel", "aliasReasoningEffort")


class Snapshot(Struct, frozen=True):
    """`stale` is the last good copy of a file that cannot be read just now."""

    path: Path | None
    state: Literal["fresh", "missing", "stale", "error"]
    config: Config = Config()
    reason: Literal["read", "parse"] | None = None
    error_code: str | None = None
    problem: str | None = None
    ignored: tuple[str, ...] = ()  # a sentence for each part of the file that has no effect

    def usable(self) -> Config:
        """Defaults could change the model or raise access, so a bad file never falls back."""
        if self.state == "error":
            raise Refused(self.problem)
        return self.config


class ConfigReader:
    def __init__(self, locate: Callable[[str], Path]) -> None:
        self._locate = locate
        self._last_good: Config | None = None

    def read(self) -> Snapshot:
        path = None
        try:
            path = self._locate(FILE_NAME)
            snapshot = to_snapshot(read_settings(path), path)
        except Refused as error:
            self._last_good = None
            return Snapshot(path, "error", reason="parse", problem=str(error))
        except OSError as error:
            return self._after_read_error(path, error)
        self._last_good = snapshot.config
        return snapshot

    def _after_read_error(self, path: Path | None, error: OSError) -> Snapshot:
        if error.errno in _ABSENT:
            self._last_good = None
            return Snapshot(path, "missing")
        return Snapshot(
            path,
            "stale" if self._last_good else "error",
            self._last_good or Config(),
            "read",
            errno.errorcode.get(error.errno or 0),
            f"Cannot read {path}: {error.strerror}. Fix its permissions.",
        )


def read_json_object(path: Path, **json_options: Any) -> dict[str, Any]:
    """Read a file that people edit by hand. Given bytes, `json` takes any Unicode encoding."""
    data = path.read_bytes()
    try:
        document = json.loads(data, **json_options)
    except json.JSONDecodeError as error:
        raise Refused(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            "Fix it there (JSON has no comments or trailing commas)."
        ) from None
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise Refused(f"{path} is nested too deeply or has too long a number. Fix it.") from None
    if not isinstance(document, dict):
        raise Refused(f"{path} must hold one JSON object, {{...}}. Fix it.")
    return document


def known_key(spelling: str) -> str | None:
    """`max_access` is `maxAccess`: ignoring a limit for its spelling would lift it unseen."""
    bare = re.sub(r"[\s_-]", "", spelling).lower()
    return next((key for key in KEYS if key.lower() == bare), None)


def read_settings(path: Path) -> dict[str, Any]:
    """The whole file, with our own keys in their standard spelling."""
    outermost: list[tuple[str, Any]] = []

    def keep_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        outermost[:] = pairs  # it is the last to close, and a dict would hide a repeated key
        return dict(pairs)

    read_json_object(path, object_pairs_hook=keep_pairs)
    settings: dict[str, Any] = {}
    for spelling, value in outermost:
        key = known_key(spelling) or spelling
        if key in KEYS and key in settings and settings[key] != value:
            raise Refused(f"{path} sets {key} twice, to different values. Remove one.")
        settings[key] = value
    return settings


def to_snapshot(settings: dict[str, Any], path: Path) -> Snapshot:
    """Ill-typed efforts and aliases are ignored, as the Node fork does. The rest must be valid."""
    values = {key: value for key, value in settings.items() if value is not None}
    ignored = [f"{key!r} is ignored: it is not a setting." for key in values if key not in KEYS]

    def keeps(place: str, value: object) -> bool:
        if not (is_text := isinstance(value, str) and bool(value.strip())):
            ignored.append(f"{place} is ignored: give it text in quotes.")
        return is_text

    for key in ALIAS_KEYS:
        entries = values.pop(key, {})
        if isinstance(entries, dict):
            values[key] = {
                name.strip(): text.strip()
                for name, text in entries.items()
                if keeps(f"{key}.{name}", text)
            }
        else:
            ignored.append(f'{key} is ignored: write it as {{"name": "value"}}.')
    if (key := "defaultReasoningEffort") in values and not keeps(key, values[key]):
        del values[key]
    try:
        return Snapshot(path, "fresh", to_config(values), ignored=tuple(ignored))
    except Refused as error:
        raise Refused(f"Correct or remove a setting in {path}. {error}") from None


def to_config(values: dict[str, Any]) -> Config:
    if isinstance(access := values.get("maxAccess"), str):
        values = values | {"maxAccess": access.strip().lower()}
    try:
        return msgspec.convert(values, Config, strict=False)
    except msgspec.ValidationError as error:
        reason, _, key = str(error).rpartition(" - at `$.")
        key = key.rstrip("`")
        if key == "maxAccess":
            reason = f"Use one of: {', '.join(ACCESS_LEVELS)}"
        raise Refused(f"{key} cannot be {values.get(key)!r:.80}. {reason}.") from None
