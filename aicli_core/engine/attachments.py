"""The files that go with a prompt. Text is quoted in it, and the rest is given to the agent.

A file is read at `run`, so it may be changed or deleted while the job waits. Its copy is named by
its content, so that a batch, its retries and its follow-ups share one.
"""

import hashlib
import os
import re
import time
from binascii import Error as NotBase64
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec import Struct

from aicli_core.engine.context import Engine
from aicli_core.model.errors import Refused
from aicli_core.model.messages import Attachment
from aicli_core.model.text import clip
from aicli_core.model.updates import Quote
from aicli_core.system.files import replace_file

MAX_FILES = 20
MAX_BYTES = 20 * 1024**2
_UNUSED_SEC = 3600  # a `run` may have saved a file, and not yet its job
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
_DATA_URL = r"data:[^;,]*(?:;name=([^;,]*)|;[^;,]*)*;base64,"


class File(Struct, frozen=True):
    name: str
    data: bytes

    @property
    def media_type(self) -> str | None:
        """By its content, since providers refuse a JPEG that is called a PNG."""
        kinds = (kind for kind, start in _SIGNATURES.items() if re.match(start, self.data))
        return next(kinds, None)

    def as_data_url(self) -> str:
        data = b2a_base64(self.data, newline=False).decode()
        return f"data:;name={quote(self.name, errors='replace')};base64,{data}"


def read(sources: Sequence[str], folder: str | None) -> list[File]:
    """Each source is a `data:` URL, or a path from `folder`. With None, only URLs are taken."""
    if len(sources) > MAX_FILES:
        raise Refused(f"attach takes up to {MAX_FILES} files. Name the others in the prompt.")
    files, room = [], MAX_BYTES
    for source in sources:
        files.append(file := _read_one(source, folder, room + 1))
        if (room := room - len(file.data)) < 0:
            raise Refused(
                f"With {file.name}, the attached files are over 20 MiB. Make them smaller, or put "
                "them in the folder and name them in the prompt."
            )
    return files


def _read_one(source: str, folder: str | None, limit: int) -> File:
    if url := re.match(_DATA_URL, source):
        try:
            data = a2b_base64("".join(source[url.end() :].split()), strict_mode=True)
            return File(unquote(url[1] or "attachment"), data)
        except (NotBase64, ValueError) as error:
            raise Refused(f"An attached data: URL is not valid base64: {error}.") from None
    if re.match(r"data:|https?://", source):
        raise Refused(
            f"Cannot attach {clip(source, 80)}: the only URL that attach takes is "
            "data:TYPE;base64,DATA. Save it as a file, and attach that."
        )
    if folder is None:
        raise Refused("A sandboxed job has to read the files that it attaches itself.")
    path = Path(folder, os.path.expanduser(source))
    if not os.path.isfile(path):
        raise Refused(f"Cannot attach {path}: it does not exist, or is not a file.")
    try:
        with path.open("rb") as file:
            return File(os.fsencode(path.name).decode(errors="replace"), file.read(limit))
    except OSError as error:
        raise Refused(f"Cannot attach {path}: {error.strerror}.") from None


def quotes_of(files: Iterable[File]) -> list[Quote]:
    return [Quote(f"the file {it.name}", _text_of(it)) for it in files if not it.media_type]


def _text_of(file: File) -> str:
    """A log may well have a stray byte in it."""
    if b"\0" in file.data:
        raise Refused(
            f"Cannot attach {file.name}: it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP "
            "image. Convert it, or put it in the folder and name it in the prompt."
        )
    return file.data.decode("utf-8-sig", "replace")


def save(engine: Engine, files: Iterable[File]) -> tuple[Attachment, ...]:
    saved = []
    for file in files:
        if kind := file.media_type:
            name = f"{hashlib.sha256(file.data).hexdigest()[:32]}.{kind.partition('/')[2]}"
            _folder(engine).mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(path := _folder(engine) / name, file.data)
            saved.append(Attachment(str(path), file.name, kind))
    return tuple(saved)


def remove_unused(engine: Engine) -> None:
    for path in _folder(engine).glob("*"):
        with suppress(OSError):
            is_old = path.stat().st_mtime < time.time() - _UNUSED_SEC
            if is_old and not engine.store.mentions(path.name):
                path.unlink()


def _folder(engine: Engine) -> Path:
    return engine.state_dir / "attachments"
