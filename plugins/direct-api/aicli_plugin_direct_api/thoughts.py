"""Reasoning that a server leaves at the start of a reply's text, as `<think>...</think>`."""

_OPEN, _CLOSE = "<think>", "</think>"


def split(text: str) -> tuple[str, str]:
    """The leading thought and the rest. A tag that is never closed is only text."""
    if text.lstrip().startswith(_OPEN) and _CLOSE in text:
        thought, _, rest = text.lstrip().removeprefix(_OPEN).partition(_CLOSE)
        return thought, rest
    return "", text


class LeadingThought:
    """Holds back the start of a stream for as long as it may be a thought."""

    def __init__(self) -> None:
        self.content = ""
        self.is_open = False
        self._is_over = False
        self._held: list[str] = []
        self._tail = ""  # may be the start of a tag

    def filter(self, piece: str) -> str:
        """The text that `piece` adds to the answer."""
        if self._is_over:
            return piece
        self._held.append(piece)
        recent = (self._tail + piece) if self.is_open else (self._tail + piece).lstrip()
        self._tail = recent[-len(_CLOSE) :]
        self.is_open |= recent.startswith(_OPEN)
        undecided = _CLOSE not in recent if self.is_open else _OPEN.startswith(recent)
        return "" if undecided else self.release()

    def release(self) -> str:
        """Stop holding back, and give the text that was no thought."""
        if self._is_over:
            return ""
        self.is_open, self._is_over = False, True
        self.content, text = split("".join(self._held))
        return text
