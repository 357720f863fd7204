"""A tool call's arguments, as models write them."""

import json

from aicli_plugin_direct_api.task import Json


def parse_arguments(text: str) -> Json | None:
    """None unless `text` is a JSON object. Models leave raw line ends in strings; that is fine."""
    try:
        arguments = json.loads(text, strict=False)
        json.dumps(arguments, ensure_ascii=False).encode()  # half a surrogate pair is no text
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None
