"""Read `config.json`. Each operation reads it once, so edits take effect at once."""

import errno
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from aicli_core.model.agents import Alias
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import ACCESS_LEVELS, Access
from aicli_core.system.folders import npm_config_file

T = TypeVar("T")

FILE_NAME = "config.json"
MAX_JSON_FILE_BYTES = 8 * 1024**2
_NPM_KEY = "model_aliases"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)

_LARGEST = 2**53
_Positive = Annotated[int, Meta(ge=1, le=_LARGEST)]


class Config(Struct, frozen=True, rename="camel"):
    default_model: str | None = None
    default_reasoning_effort: str | None = None
    alias_reasoning_effort: dict[str, str] = {}
    alias_model: dict[str, str] = {}
    default_access: Access = "workspace"
    max_access: Access = "full"
    max_concurrent: _Positive = 16
    max_queued: Annotated[int, Meta(ge=0, le=_LARGEST)] = 10_000
    max_depth: _Positive = 2
    job_timeout_sec: Annotated[float, Meta(ge=0, le=_LARGEST)] = 14400
    max_log_bytes: _Positive = 2 * 1024**3
    npm_aliases: dict[str, Alias] = {}  # no setting: they come from the npm tool's own file


KEYS = tuple(key for key in Config.__struct_encode_fields__ if key != "npmAliases")
ALIAS_KEYS = ("aliasModel", "aliasReasoningEffort")
_ACCESS_KEYS = ("defaultAccess", "maxAccess")


class Setting(Struct, Generic[T], frozen=True):
    """A plugin's key in `config.json`. Its `type` is one that msgspec can read, as a Struct is."""

    name: str
    type: Any
    default: T

    def convert(self, value: object) -> T:
        """Raises Refused, saying what is wrong, if the value does not fit."""
        try:
            converted: T = msgspec.convert(value, self.type, strict=False)
        except msgspec.ValidationError as error:
            reason = str(error).replace("`$", f"`{self.name}")
            raise Refused(f"{self.name} cannot be {json.dumps(value):.80}. {reason}.") from None
        return converted


class Snapshot(Struct, frozen=True):
    """The config at one moment. `stale` is the last good copy of a file that cannot be read."""

    path: Path | None
    state: Literal["fresh", "missing", "stale", "error"]
    config: Config = Config()
    reason: Literal["read", "parse"] | None = None
    error_code: str | None = None
    problem: str | None = None
    ignored: tuple[str, ...] = ()  # a sentence for each part of the file that has no effect
    settings: dict[str, Any] = {}  # the file as it was written

    @property
    def settles_access(self) -> bool:
        """Whether the user has chosen what a job gets that names no access."""
        return bool(self.settings.get("defaultAccess")) or self.config.max_access != "full"

    def value_of(self, setting: Setting[T]) -> T:
        """A plugin's setting. Raises Refused if it, or the file, cannot be understood."""
        self.usable()
        keys = [key for key in self.settings if known_key(key, [setting.name])]
        if len(keys) > 1:
            raise Refused(f"{self.path} sets {setting.name} twice. Remove one.")
        if not keys or self.settings[keys[0]] is None:
            return setting.default
        try:
            return setting.convert(self.settings[keys[0]])
        except Refused as error:
            raise Refused(f"Correct or remove a setting in {self.path}. {error}") from None

    def unknown_keys(self, of_plugins: Iterable[Setting[Any]]) -> list[str]:
        known = [*KEYS, _NPM_KEY, *(setting.name for setting in of_plugins)]
        return [key for key in self.settings if not known_key(key, known)]

    def usable(self) -> Config:
        """Defaults could change the model or raise access, so a bad file never falls back."""
        if self.state == "error":
            raise Refused(self.problem)
        return self.config


class ConfigReader:
    def __init__(self, locate: Callable[[str], Path]) -> None:
        self._locate = locate
        self._last_good: Snapshot | None = None

    def read(self) -> Snapshot:
        path = None
        try:
            path = self._locate(FILE_NAME)
            snapshot = _read_snapshot(path)
        except Refused as error:
            self._last_good = None
            return Snapshot(path, "error", reason="parse", problem=str(error))
        except OSError as error:
            return self._after_read_error(path, error)
        self._last_good = snapshot if snapshot.state == "fresh" else None
        return snapshot

    def _after_read_error(self, path: Path | None, error: OSError) -> Snapshot:
        return replace(
            self._last_good or Snapshot(path, "error"),
            state="stale" if self._last_good else "error",
            reason="read",
            error_code=errno.errorcode.get(error.errno or 0),
            problem=f"Cannot read {error.filename or path}: {error.strerror}. Fix its permissions.",
        )


def _read_snapshot(path: Path) -> Snapshot:
    settings = _if_present(read_settings, path)
    snapshot = to_snapshot(settings or {}, path)
    return replace(snapshot, state="missing") if settings is None else snapshot


def _if_present(read: Callable[[Path], dict[str, Any]], path: Path) -> dict[str, Any] | None:
    try:
        return read(path)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
    return None


class _NpmAlias(Struct, forbid_unknown_fields=True):
    model: str
    reasoning_effort: str | None = None


def _npm_aliases(settings: dict[str, Any], path: Path) -> dict[str, Alias]:
    try:
        entries = msgspec.convert(settings.get(_NPM_KEY) or {}, dict[str, _NpmAlias])
    except msgspec.ValidationError as error:
        raise Refused(
            f'{_NPM_KEY} in {path} must be {{"name": {{"model": "..."}}}}. Correct it: {error}.'
        ) from None
    return {
        name.strip(): Alias(entry.model.strip(), entry.reasoning_effort)
        for name, entry in entries.items()
    }


def read_json_object(path: Path, **json_options: Any) -> dict[str, Any]:
    """Read a JSON object from a file that people edit by hand, of up to 8 MiB.

    Raises Refused, with the place and the fix, if it holds anything else.
    """
    with path.open("rb") as file:
        data = file.read(MAX_JSON_FILE_BYTES + 1)
    if len(data) > MAX_JSON_FILE_BYTES:
        raise Refused(f"{path} is over 8 MiB, the limit for a JSON file. Is it the right file?")
    try:
        document = json.loads(data, **json_options)  # given bytes, it takes any Unicode encoding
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


def known_key(spelling: str, keys: Iterable[str] = KEYS) -> str | None:
    """`max_access` is `maxAccess`: ignoring a limit for its spelling would lift it unseen."""
    return next((key for key in keys if _bare(key) == _bare(spelling)), None)


def _bare(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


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
        if key in settings and settings[key] != value:
            raise Refused(f"{path} sets {key} twice, to different values. Remove one.")
        settings[key] = value
    return settings


def to_snapshot(settings: dict[str, Any], path: Path) -> Snapshot:
    """Ill-typed efforts and aliases are ignored, as the Node fork does. The rest must be valid."""
    values = {key: value for key, value in settings.items() if key in KEYS and value is not None}
    ignored = []
    npm_file = npm_config_file()
    npm_aliases = _npm_aliases(_if_present(read_json_object, npm_file) or {}, npm_file)
    npm_aliases |= _npm_aliases(settings, path)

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
        config = replace(to_config(values), npm_aliases=npm_aliases)
    except Refused as error:
        raise Refused(f"Correct or remove a setting in {path}. {error}") from None
    return Snapshot(path, "fresh", config, ignored=tuple(ignored), settings=settings)


def to_config(values: dict[str, Any]) -> Config:
    for key in _ACCESS_KEYS:
        if isinstance(access := values.get(key), str):
            values = values | {key: access.strip().lower()}
    try:
        return msgspec.convert(values, Config, strict=False)
    except msgspec.ValidationError as error:
        reason, _, key = str(error).rpartition(" - at `$.")
        key = key.rstrip("`")
        if key in _ACCESS_KEYS:
            reason = f"Use one of: {', '.join(ACCESS_LEVELS)}"
        raise Refused(f"{key} cannot be {values.get(key)!r:.80}. {reason}.") from None
