"""A client's settings file, and the form that the user gave it."""

import codecs
import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from aicli_core.api import Refused, replace_file
from aicli_plugin_setup import jsonc, toml


class Syntax(Protocol):
    def parse(self, text: str, /) -> Any: ...
    def comments(self, text: str) -> Counter[str]: ...
    def put(self, text: str, path: Sequence[str], value: Any) -> str: ...
    def delete(self, text: str, path: Sequence[str]) -> str: ...


@dataclass(frozen=True)
class Settings:
    """The file as it was when it was read. `text` has no BOM, and its lines end in LF."""

    path: Path
    syntax: Syntax
    raw: bytes
    text: str
    data: dict[str, Any]
    link: str | None
    stat: os.stat_result | None

    @classmethod
    def read(cls, path: Path) -> Self:
        syntax: Syntax = toml if path.suffix == ".toml" else jsonc
        stat = path.stat() if path.exists() else None
        raw = path.read_bytes() if stat else b""
        try:
            text = raw.decode("utf-8-sig").replace("\r\n", "\n")
            data = syntax.parse(text)
            if not isinstance(data, dict):
                raise ValueError("it does not hold an object")
        except (ValueError, RecursionError) as error:
            raise Refused(
                f"{path} cannot be parsed: {error}. Fix it, then run setup again."
            ) from None
        link = os.readlink(path) if path.is_symlink() else None
        return cls(path, syntax, raw, text, data, link, stat)

    def write(self, text: str) -> None:
        """Store `text` with the BOM, line ends, link, owner and mode that the file had."""
        bom = codecs.BOM_UTF8 if self.raw.startswith(codecs.BOM_UTF8) else b""
        if 2 * self.raw.count(b"\r\n") > self.raw.count(b"\n"):
            text = text.replace("\n", "\r\n")
        self._store(bom + text.encode())

    def restore(self) -> None:
        if self.stat:
            self._store(self.raw)

    def _store(self, content: bytes) -> None:
        target = Path(os.path.realpath(self.path.parent / (self.link or self.path.name)))
        if not target.exists() or target.read_bytes() != content:
            target.parent.mkdir(parents=True, exist_ok=True)
            replace_file(target, content, durable=True)
        if self.stat:
            if sys.platform != "win32":
                os.chown(target, self.stat.st_uid, self.stat.st_gid)
            target.chmod(self.stat.st_mode)
        if self.link and not self.path.is_symlink():
            self.path.unlink(missing_ok=True)
            self.path.symlink_to(self.link)
