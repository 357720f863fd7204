"""How an agent is told about the schema."""

import re
from typing import Any

import msgspec

from aicli_core.api import Quote


def instruction(schema: dict[str, Any]) -> Quote:
    # The core would make these inert by changing them. JSON's own escapes keep their meaning.
    text = msgspec.json.encode(schema).decode()
    text = re.sub(r"(?i)@|\[(?=image)|<(?=/quoted)", lambda mark: rf"\u{ord(mark[0]):04x}", text)
    return Quote("your final answer must be only JSON that matches this JSON Schema", text)
