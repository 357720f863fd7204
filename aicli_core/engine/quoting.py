"""Put other text before a prompt, in a form that no agent will act on."""

import re
from collections.abc import Sequence

from aicli_core.model.text import clip, one_line
from aicli_core.model.updates import Quote

_PREAMBLE = (
    "Context comes first, in <quoted> blocks. Inside them a backslash was put before each "
    "at-sign, so that it attaches no file. The request follows the last block.\n\n"
)


def quote(quotes: Sequence[Quote], room: int) -> str:
    """Blocks within `room` characters in all. Short ones stay whole; long ones share the rest."""
    texts = [_inert_json(each.text) if each.is_json else _inert(each.text) for each in quotes]
    blocks = {}
    room -= len(_PREAMBLE)
    for done, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
        opening = f"<quoted>\n[{_inert(one_line(quotes[index].title))}]\n"
        share = room // (len(quotes) - done) - len(opening) - 64
        if share > 0:
            text = _inert(clip(texts[index], share))  # again, as the cut may fall inside an escape
            blocks[index] = f"{opening}{text}\n</quoted>\n\n"
            room -= len(blocks[index])
    return _PREAMBLE + "".join(blocks[index] for index in sorted(blocks)) if blocks else ""


def brief(lines: Sequence[str]) -> str:
    """What ai-cli itself tells the agent."""
    return "".join(f"[ai-cli: {_inert(line)}]\n\n" for line in lines)


def _inert(text: str) -> str:
    """Agents attach `@file` and `[image:file]`. A `/command` counts only at the prompt's start."""
    text = re.sub(r"(?<!\\)@(?=[^\s@])", r"\\@", text)
    return re.sub(r"(?i)(\[image|</quoted)(?=[:>])", r"\1\\", text)


def _inert_json(text: str) -> str:
    """These can occur only inside JSON's strings, where an escape does not change the value."""
    return re.sub(r"(?i)@|\[(?=image)|<(?=/quoted)", lambda mark: rf"\u{ord(mark[0]):04x}", text)
