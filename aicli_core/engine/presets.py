"""Fill in the arguments of `run` that the caller left out, from plugins' presets."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from aicli_core.engine import access
from aicli_core.engine.context import Engine
from aicli_core.engine.storing import caller_of
from aicli_core.engine.submit import Arguments, existing_folder
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import JobMarker
from aicli_core.plugin.declarations import Call, Option, Preset

# The core's own arguments that can be preset, with their fields in Arguments.
_FIELDS = {
    "model": "model",
    "reasoning_effort": "effort",
    "system_prompt": "system_prompt",
    "access": "access",
    "timeout": "timeout",
    "dirs": "dirs",
    "agent_args": "agent_args",
    "on": "pool",
}


def all_options(engine: Engine, cores: Sequence[Option]) -> tuple[Option, ...]:
    """Every argument of `run`, each saying truly who may preset it."""
    own = (
        it if it.name in _FIELDS else replace(it, arg=replace(it.arg, preset="never"))
        for it in cores
    )
    return (*own, *(it for it in engine.hooks.run_options() if not it.arg.internal))


def with_presets(
    engine: Engine,
    given: Arguments,
    cores: Sequence[Option],
    models: Sequence[str],
    inside: JobMarker | None,
) -> Arguments:
    options = all_options(engine, cores)
    if not given.options.keys() <= {option.name for option in options}:
        return given  # a plugin's own call, which has all that it needs from another job
    session = engine.store.session((given.session_id or "").strip())
    folder = existing_folder(given.folder, session, caller_of(engine, inside))
    values = {name: getattr(given, field) for name, field in _FIELDS.items()} | given.options
    values |= {"session_id": given.session_id, "model": given.model or models}
    values = {name: value for name, value in values.items() if value not in (None, "", [], ())}
    level = access.level_of(engine.config.read().usable(), given.access, session, inside)
    presets = engine.hooks.preset_arguments(Call(folder, values, level, options))
    if inside and inside.access != "full":  # or these defaults would refuse all of its calls
        beyond = {option.name for option in options if option.arg.preset == "user"}
        presets = {n: it for n, it in presets.items() if not (it.is_default and n in beyond)}
    return _filled_in(given, presets, folder) if presets else given


def _filled_in(given: Arguments, presets: dict[str, Preset], folder: str) -> Arguments:
    fields: dict[str, Any] = {_FIELDS[n]: it.value for n, it in presets.items() if n in _FIELDS}
    if "dirs" in fields:
        fields["dirs"] = [os.path.join(folder, os.path.expanduser(it)) for it in fields["dirs"]]
    options = given.options | {n: it.value for n, it in presets.items() if n not in _FIELDS}
    return replace(given, **fields, options=options, presets=presets)


@contextmanager
def naming_sources(presets: dict[str, Preset]) -> Iterator[None]:
    """A refusal of something that the caller never gave has to say where that came from."""
    try:
        yield
    except Refused as error:
        text = str(error)
        words = set(re.findall(r"\w+", text))
        meant = [name for name, it in presets.items() if name in words or repr(it.value) in text]
        if not meant:
            raise
        sources = (f"{name} is set in {presets[name].source}." for name in meant)
        raise Refused(" ".join([text, *sources])) from None
