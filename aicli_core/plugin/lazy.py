"""Hooks whose code is imported on first use, since every `run` loads every plugin."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

from aicli_core.plugin import specs

Hook = Callable[..., Any]


def lazy_hook(path: str) -> Hook:
    """A hook that is implemented at `path`, by a plain function with the hook's name.

    For example, `parse_output = lazy_hook("my_plugin.stream.parse_output")`. A supervisor imports
    its job's lazy hooks as it starts, so an upgrade cannot change them under the job.
    """
    module, _, name = path.rpartition(".")
    spec = getattr(specs, name)

    @functools.cache
    def load() -> Hook:
        function: Hook = getattr(import_module(module), name)
        return function

    @functools.wraps(spec, updated=())  # pluggy passes the arguments that it finds in a signature
    def hook(*values: object) -> Any:
        given = dict(zip(argument_names(spec), values, strict=True))
        return load()(*(given[argument] for argument in argument_names(load())))

    vars(hook)["load"] = load
    return specs.hookimpl(hook)


def loaded(hook: Hook) -> Hook:
    """The function behind a lazy hook, imported now. Any other hook is its own."""
    load: Callable[[], Hook] | None = getattr(hook, "load", None)
    return load() if load else hook


def argument_names(function: Hook) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]
