"""Read `config.json`. Each operation reads it once, so edits take effect at once."""

import errno
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from aicli_core.errors import Refused
from aicli_core.jobs import Access

FILE_NAME = "config.json"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)

_Positive = Annotated[int, Meta(ge=1)]


class Config(Struct, frozen=True, rename="camel"):
    default_model: str | None = None
    default_reasoning_effort: str | None = None
    alias_reasoning_effort: dict[str, str] = {}
    alias_model: dict[str, str] = {}
    max_access: Access = "full"
    max_concurrent: _Positive = 16
    max_queued: Annotated[int, Meta(ge=0)] = 256
    max_depth: _Positive = 2
    job_timeout_sec: Annotated[float, Meta(ge=0)] = 14400
    max_log_bytes: _Positive = 2 * 1024**3


class Snapshot(Struct, frozen=True):
    """`stale` is the last good copy of a file that cannot be read just now."""

    path: Path | None
    state: Literal["fresh", "missing", "stale", "error"]
    config: Config = Config()
    reason: Literal["read", "parse"] | None = None
    error_code: str | None = None
    problem: str | None = None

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
            self._last_good = config = to_config(read_json_object(path), path)
        except Refused as error:
            self._last_good = None
            return Snapshot(path, "error", reason="parse", problem=str(error))
        except OSError as error:
            return self._after_read_error(path, error)
        return Snapshot(path, "fresh", config)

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


def read_json_object(path: Path) -> dict[str, Any]:
    """Read a file that people edit by hand. Given bytes, `json` takes any Unicode encoding."""
    data = path.read_bytes()
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise Refused(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            "Fix it there, or delete the file."
        ) from None
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(document, dict):
        raise Refused(f"{path} must hold one JSON object, {{...}}. Fix it, or delete the file.")
    return document


def to_config(document: dict[str, Any], path: Path) -> Config:
    """Ill-typed efforts and aliases are ignored, as the Node fork does. The rest must be valid."""
    values = {key: value for key, value in document.items() if value is not None}
    for key in ("aliasModel", "aliasReasoningEffort"):
        entries = values[key].items() if isinstance(values.get(key), dict) else ()
        values[key] = {name: text.strip() for name, text in entries if _is_text(text)}
    if not _is_text(values.get("defaultReasoningEffort")):
        values.pop("defaultReasoningEffort", None)
    if _is_text(values.get("maxAccess")):
        values["maxAccess"] = values["maxAccess"].strip().lower()
    try:
        return msgspec.convert(values, Config, strict=False)
    except msgspec.ValidationError as error:
        raise Refused(f"{path} has an invalid setting: {error}. Correct or remove it.") from None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
