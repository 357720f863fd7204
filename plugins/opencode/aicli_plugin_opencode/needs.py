"""What OpenCode needs in a sandbox: its data, a view of its config, and its provider's login."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from aicli_core.api import Launch, Needs, as_folders, cloud_logins
from aicli_plugin_opencode import paths, settings

# OpenCode also reads these of Claude Code's.
_SHARED_GUIDES = (".claude/CLAUDE.md", f".claude/skills{os.sep}")
# For when OpenCode has not yet saved its list of providers. Most others' are NAME_API_KEY.
_USUAL_KEYS = {
    "anthropic": ["ANTHROPIC_API_KEY"],
    "google": ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"],
    "openai": ["OPENAI_API_KEY"],
    "opencode": ["OPENCODE_API_KEY"],
    "openrouter": ["OPENROUTER_API_KEY"],
}


class _Provider(msgspec.Struct):
    env: list[str] = []


class _Agent(msgspec.Struct):
    model: str = ""


class _Choices(msgspec.Struct):
    model: str = ""
    small_model: str = ""
    agent: dict[str, _Agent] = {}
    provider: dict[str, settings.Settings] = {}


def needs(launch: Launch) -> Needs:
    data = paths.folder("DATA")
    # Git repositories, whose config OpenCode would obey outside.
    repositories = (data / name for name in ("snapshot", "repos", "worktree"))
    own = Needs(
        writable=as_folders(data, paths.folder("STATE")),
        scratch=as_folders(*(it for it in repositories if it not in Path(launch.workdir).parents)),
        readable=(
            *as_folders(paths.folder("CONFIG")),
            *(os.path.join(Path.home(), name) for name in _SHARED_GUIDES),
        ),
        variables=(settings.INLINE_VARIABLE, "OPENCODE_AUTH_CONTENT"),
    )
    return sum(_logins(launch), own)


def prepare_config_folder() -> None:
    """OpenCode exits if this file is missing and it cannot make it."""
    with suppress(OSError):  # then OpenCode says what is wrong
        paths.folder("CONFIG").mkdir(parents=True, exist_ok=True)
        with (paths.folder("CONFIG") / ".gitignore").open("x", encoding="utf-8") as file:
            file.write("node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore")


def _logins(launch: Launch) -> Iterator[Needs]:
    """A project's config does not count here: it must not be able to ask for your other keys."""
    layers = list(_users_choices())
    known = _USUAL_KEYS | _listed_keys()
    main = launch.model or next((each.model for each in reversed(layers) if each.model), "")
    models = [main, *(each.small_model for each in layers)]
    models += [agent.model for each in layers for agent in each.agent.values()]
    providers = {model.partition("/")[0] for model in models if model}
    if not main:  # OpenCode takes the one that was used last, or any that has a key
        providers |= {name for each in layers for name in each.provider}
        keys = (key for keys in known.values() for key in keys if key.endswith("_API_KEY"))
        yield Needs(variables=tuple(keys))
    for name in sorted(providers):
        usual = re.sub(r"\W", "_", name).upper() + "_API_KEY"
        yield Needs(variables=tuple(known.get(name, [usual])))
        yield from (_named_in(each.provider[name]) for each in layers if name in each.provider)
        if name == "amazon-bedrock":
            yield cloud_logins.aws(os.environ)
        elif name.startswith("google-vertex"):
            yield cloud_logins.google(os.environ)


def _named_in(provider: settings.Settings) -> Needs:
    text = msgspec.json.encode(provider).decode()
    listed = provider.get("env")
    variables = (*re.findall(r"\{env:(\w+)\}", text), *(listed if isinstance(listed, list) else ()))
    files = (os.path.expanduser(name) for name in re.findall(r"\{file:([~/][^}]*)\}", text))
    return Needs(readable=tuple(files), variables=tuple(map(str, variables)))


def _users_choices() -> Iterator[_Choices]:
    for layer in settings.users_layers():
        with suppress(msgspec.ValidationError):  # OpenCode itself reports a config that is broken
            yield msgspec.convert(layer, _Choices)


def _listed_keys() -> dict[str, list[str]]:
    with suppress(OSError, msgspec.DecodeError):
        listing = (paths.folder("CACHE") / "models.json").read_bytes()
        providers = msgspec.json.decode(listing, type=dict[str, _Provider])
        return {name: provider.env for name, provider in providers.items()}
    return {}
