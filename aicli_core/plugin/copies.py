"""Copy what a hook is given, so that it cannot change the original."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

_PLAIN = {str, int, float, bool, type(None)}


def copied(value: Any) -> Any:
    """Like `deepcopy`, for structs and JSON data only, and several times as fast."""
    if isinstance(value, Struct):
        parts = asdict(value).items()
        return replace(value, **{k: copied(v) for k, v in parts if type(v) not in _PLAIN})
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, tuple) else value
