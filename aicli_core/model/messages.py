"""What is said to an agent: its prompt, and the messages that `send` adds."""

import os
from binascii import b2a_base64
from pathlib import Path
from typing import Literal

from msgspec import Struct

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

Delivery = Literal["steered", "queued", "interrupted"]


class Attachment(Struct, frozen=True):
    """A file that goes with the prompt. `path` is a private copy, and `name` the user's."""

    path: str
    name: str
    media_type: str

    def base64(self) -> str:
        return b2a_base64(Path(self.path).read_bytes(), newline=False).decode()


class UserMessage(Struct, frozen=True):
    """Text for a two-way agent: its prompt, or a message that is to steer it. `id` is a UUID."""

    id: str
    text: str
    attachments: tuple[Attachment, ...] = ()
    is_prompt: bool = False


class InboxMessage(Struct, frozen=True):
    """A message that `send` has accepted, and how it was to be delivered."""

    id: str
    text: str
    delivery: Delivery


def new_message_id() -> str:
    """A random UUID. The `uuid` module would cost every supervisor a few milliseconds."""
    digits = os.urandom(15).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"
