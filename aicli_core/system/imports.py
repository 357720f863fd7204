"""Import msgspec for less, in the processes that are ai-cli's own."""

import sys
from importlib import import_module


def import_msgspec() -> None:
    """It takes typing_extensions if it finds that, and is as good without on our Pythons.

    That module would add a twentieth to every command and to every supervisor's start.
    """
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]  # as if not installed
        try:
            import_module("msgspec")
        finally:
            del sys.modules["typing_extensions"]
