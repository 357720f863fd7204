"""The hooks that a plugin can implement. They are written and explained in `plugin/specs.py`."""

from aicli_core.plugin.specs import *  # noqa: F403
