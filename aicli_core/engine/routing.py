"""From a model name to an agent, a model and an effort. `run` and `models` both come here."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from aicli_core.engine.host import Host
from aicli_core.model.agents import Agent, Alias, Claim, Rank
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Request, Session, Target
from aicli_core.storage.config import FILE_NAME, Config
from aicli_core.system.binaries import is_installed, program_of

T = TypeVar("T")

EFFORT_VARIABLE = "AI_CLI_DEFAULT_REASONING_EFFORT"
MODELS_CACHE_KEY = "core/models"  # {agent: {"models": [{"name", "efforts"}]}}, from `--refresh`


def choose_target(
    host: Host, config: Config, model: str | None, effort: str | None, session: Session | None
) -> Target:
    """With no model: the session's own, else `defaultModel`, else the default agent."""
    if model:
        target = route(host, config, model)
    elif session:
        target = session.target
        host.plugins.owner(target.agent)
    elif config.default_model is not None:
        target = _route_default_model(host, config, config.default_model)
    else:
        target = _with_default_effort(host, config, Target(_default_agent(host)), None)
    if not effort:
        return target
    effort = effort.strip().lower()
    efforts = efforts_of(host, target)
    if effort not in efforts:
        fix = f"Use one of: {', '.join(efforts)}." if efforts else "Leave it out."
        raise Refused(f"{target.agent} does not take reasoning_effort {effort!r}. {fix}")
    return replace(target, effort=effort)


def route(host: Host, config: Config, name: str) -> Target:
    name = name.strip()
    builtin = find_ignoring_case(builtin_aliases(host), name)
    model = find_ignoring_case(config.alias_model, name) or (builtin.model if builtin else name)
    try:
        agent, claim = match(host, config, model)
    except Refused as error:
        if model == name:
            raise
        raise Refused(f"Alias {name!r} stands for {model!r}. {error}") from None
    return _with_default_effort(host, config, Target(agent, claim.model, name), builtin)


def route_substitute(host: Host, model: str, request: Request) -> Target:
    target = route(host, host.config.read().usable(), model)
    check_abilities(host.agents[target.agent], request)
    effort = request.target.effort
    return replace(target, effort=effort) if effort in efforts_of(host, target) else target


def match(host: Host, config: Config, model: str) -> tuple[str, Claim]:
    """The agent with the best claim on a name that is no alias."""
    check_word("model", model)
    prefix, colon, rest = model.partition(":")
    if colon and (agent := find_ignoring_case(host.agents, prefix)):
        check_word("model", rest)
        return agent.id, _claim(host, agent, rest) or Claim(Rank.EXACT, rest)
    claims = {
        agent.id: claim for agent in host.agents.values() if (claim := _claim(host, agent, model))
    }
    if not claims:
        raise Refused(f"Unknown model {model!r}. {_suggestion(host, config, model)}")
    best = max(claim.rank for claim in claims.values())
    winner, *rivals = [agent for agent, claim in claims.items() if claim.rank == best]
    if rivals:
        raise Refused(
            f"Model {model!r} is claimed by {' and '.join([winner, *rivals])}. "
            f"Choose one, as in {winner}:{model}."
        )
    return winner, claims[winner]


def builtin_aliases(host: Host) -> dict[str, Alias]:
    return {name: alias for agent in host.agents.values() for name, alias in agent.aliases.items()}


def dynamic_backends(host: Host) -> dict[str, dict[str, Any]]:
    """How each agent with no fixed list is named. `error` says why its names cannot be known."""
    backends = {}
    for agent in host.agents.values():
        if agent.dynamic_models:
            try:
                facts = host.call_agent(agent.id, "describe_models") or {}
            except Refused as error:
                facts = {"error": str(error)}
            backends[agent.id] = agent.dynamic_models | facts
    return backends


def live_models(host: Host, agent: str) -> dict[str, list[str]]:
    """The efforts, by model name, that the agent's CLI listed at the last refresh."""
    listing = (host.load(MODELS_CACHE_KEY) or {}).get(agent, {})
    return {model["name"]: model["efforts"] for model in listing.get("models", ())}


def efforts_of(host: Host, target: Target) -> tuple[str, ...]:
    """A live list only adds to the agent's own: it may be old, and must not refuse a good run."""
    own = host.agents[target.agent].efforts
    live = live_models(host, target.agent).get(target.model or "", ()) if own else ()
    return tuple(dict.fromkeys([*own, *live]))


def check_abilities(agent: Agent, request: Request) -> None:
    """Refuse what the agent cannot really do. Nothing is approximated."""
    if request.access not in agent.access:
        raise Refused(
            f"{agent.id} cannot enforce access {request.access!r}. "
            f"Use {' or '.join(agent.access)}, or another agent."
        )
    if request.has_system_prompt and not agent.system_prompt:
        raise Refused(f"{agent.id} takes no system_prompt. Put that text in the prompt.")
    program_of(agent.binary)


def check_word(what: str, value: str) -> None:
    """For text that becomes one argument of an agent's command."""
    if not re.fullmatch(r"[^-\s\x00-\x1f][^\x00-\x1f\x7f]{0,255}", value):
        raise Refused(
            f"The {what} {value[:80]!r} cannot be used: it must have 1 to 256 characters, "
            "no control character, and no '-' or space at its start."
        )


def find_ignoring_case(mapping: Mapping[str, T], name: str) -> T | None:
    if name in mapping:
        return mapping[name]
    wanted = folded(name)
    return next((value for key, value in mapping.items() if folded(key) == wanted), None)


def folded(name: str) -> str:
    """The same for every letter case, and for both ways of encoding an accent."""
    return unicodedata.normalize("NFD", name).lower()


def _claim(host: Host, agent: Agent, model: str) -> Claim | None:
    listed = find_ignoring_case({name: name for name in (agent.id, *agent.models)}, model)
    claim: Claim | None = host.call_agent(agent.id, "match_model", name=listed or model)
    if listed is None:
        return claim
    if claim:
        return Claim(Rank.EXACT, claim.model)
    return Claim(Rank.EXACT, None if listed == agent.id else listed)


def _with_default_effort(host: Host, config: Config, target: Target, alias: Alias | None) -> Target:
    """A default that the agent cannot use is dropped, leaving the agent's own."""
    defaults: Iterable[str | None] = (
        os.environ.get(EFFORT_VARIABLE, "").strip(),
        find_ignoring_case(config.alias_reasoning_effort, target.name or ""),
        config.default_reasoning_effort,
        alias.effort if alias else None,
    )
    effort = next(filter(None, defaults), "").strip().lower()
    return (
        replace(target, effort=effort) if effort and effort in efforts_of(host, target) else target
    )


def _route_default_model(host: Host, config: Config, model: str) -> Target:
    try:
        return route(host, config, model)
    except Refused as error:
        raise Refused(f"Fix defaultModel in {host.config_file(FILE_NAME)}. {error}") from None


def _default_agent(host: Host) -> str:
    agents = [agent for agent in host.agents.values() if agent.binary]
    agents.sort(key=lambda agent: not agent.preferred)
    if not agents:
        raise Refused(
            "No model was given, and no agent's plugin is installed. See `ai-cli plugins`."
        )
    return next(filter(is_installed, agents), agents[0]).id


def _suggestion(host: Host, config: Config, model: str) -> str:
    from difflib import get_close_matches

    names = [*config.alias_model, *builtin_aliases(host)]
    names += [name for agent in host.agents.values() for name in (agent.id, *agent.models)]
    nearest = get_close_matches(model.lower(), list(dict.fromkeys(names)), cutoff=0.4)
    hint = f"The nearest names are: {', '.join(nearest)}. " if nearest else ""
    if broken := host.plugins.errors:
        hint += f"These plugins failed to load: {', '.join(broken)}. "
    for agent, backend in dynamic_backends(host).items():
        if error := backend.get("error"):
            hint += f"The names of {agent} cannot be read: {error} "
    return f"{hint}See `ai-cli models`, or force an agent with AGENT:MODEL."
