"""Names that become one argument of an agent's command."""

import re

from aicli_core.model.errors import Refused


def check_word(what: str, value: str) -> None:
    """Refuse one that could be taken for a flag, or that is not plain text."""
    if not re.fullmatch(r"[^-\s\x00-\x1f][^\x00-\x1f\x7f]{0,255}", value):
        raise Refused(
            f"The {what} {value[:80]!r} cannot be used: it must have 1 to 256 characters, "
            "no control character, and no '-' or space at its start."
        )
