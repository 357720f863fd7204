"""From a model name to an agent, a model and an effort. `run` and `models` both come here."""

import os
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from aicli_core.engine.access import levels_of
from aicli_core.engine.context import Engine
from aicli_core.model.agents import Agent, Alias, Claim, Rank
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Request, Session, Target
from aicli_core.model.words import check_word
from aicli_core.storage.config import FILE_NAME, Config
from aicli_core.system.binaries import is_installed, program_of

T = TypeVar("T")

EFFORT_VARIABLE = "AI_CLI_DEFAULT_REASONING_EFFORT"
MODELS_CACHE_KEY = "core/models"  # {agent: {"models": [{"name", "efforts"}]}}, from `--refresh`


def choose_target(
    engine: Engine, config: Config, model: str | None, effort: str | None, session: Session | None
) -> Target:
    """With no model: the session's own, else `defaultModel`, else the default agent."""
    if model:
        target = route(engine, config, model)
    elif session:
        target = session.target
        engine.plugins.owner(target.agent)
    elif config.default_model is not None:
        target = _route_default_model(engine, config, config.default_model)
    else:
        target = _with_default_effort(engine, config, Target(_default_agent(engine)), None)
    if not effort:
        return target
    effort = effort.strip().lower()
    efforts = efforts_of(engine, target)
    if effort not in efforts:
        fix = f"Use one of: {', '.join(efforts)}." if efforts else "Leave it out."
        raise Refused(f"{target.agent} does not take reasoning_effort {effort!r}. {fix}")
    return replace(target, effort=effort)


def route(engine: Engine, config: Config, name: str) -> Target:
    name = name.strip()
    builtin = find_ignoring_case(standing_aliases(engine, config), name)
    model = find_ignoring_case(config.alias_model, name) or (builtin.model if builtin else name)
    try:
        agent, claim = match(engine, config, model)
    except Refused as error:
        if model == name:
            raise
        raise Refused(f"Alias {name!r} stands for {model!r}. {error}") from None
    return _with_default_effort(engine, config, Target(agent, claim.model, name), builtin)


def route_substitute(engine: Engine, model: str, request: Request) -> Target:
    """Where another model would take over a request. A supervisor has only its own agent loaded."""
    engine.load_plugins()
    target = route(engine, engine.config.read().usable(), model)
    check_abilities(engine.agents[target.agent], request)
    effort = request.target.effort
    return replace(target, effort=effort) if effort in efforts_of(engine, target) else target


def match(engine: Engine, config: Config, model: str) -> tuple[str, Claim]:
    """The agent with the best claim on a name that is no alias."""
    check_word("model", model)
    prefix, colon, rest = model.partition(":")
    if colon and (agent := find_ignoring_case(engine.agents, prefix)):
        check_word("model", rest)
        return agent.id, _claim(engine, agent, rest) or Claim(Rank.EXACT, rest)
    claims = {
        agent.id: claim
        for agent in engine.agents.values()
        if (claim := _claim(engine, agent, model))
    }
    if not claims:
        raise Refused(f"Unknown model {model!r}. {_suggestion(engine, config, model)}")
    best = max(claim.rank for claim in claims.values())
    winner, *rivals = [agent for agent, claim in claims.items() if claim.rank == best]
    if rivals:
        raise Refused(
            f"Model {model!r} is claimed by {' and '.join([winner, *rivals])}. "
            f"Choose one, as in {winner}:{model}."
        )
    return winner, claims[winner]


def builtin_aliases(engine: Engine) -> dict[str, Alias]:
    return {
        name: alias for agent in engine.agents.values() for name, alias in agent.aliases.items()
    }


def standing_aliases(engine: Engine, config: Config) -> dict[str, Alias]:
    """What aliases mean unless `aliasModel` repoints them: the npm tool's, then the agents' own."""
    return builtin_aliases(engine) | config.npm_aliases


def dynamic_backends(engine: Engine) -> dict[str, dict[str, Any]]:
    """How each agent with no fixed list is named. `error` says why its names cannot be known."""
    backends = {}
    for agent in engine.agents.values():
        if agent.dynamic_models:
            try:
                facts = engine.hooks.describe_models(agent.id)
            except Refused as error:
                facts = {"error": str(error)}
            backends[agent.id] = agent.dynamic_models | facts
    return backends


def live_models(engine: Engine, agent: str) -> dict[str, list[str]]:
    """The efforts, by model name, that the agent's CLI listed at the last refresh."""
    listing = (engine.store.load_shared(MODELS_CACHE_KEY) or {}).get(agent, {})
    return {model["name"]: model["efforts"] for model in listing.get("models", ())}


def efforts_of(engine: Engine, target: Target) -> tuple[str, ...]:
    """A live list only adds to the agent's own: it may be old, and must not refuse a good run."""
    agent, model = engine.agents[target.agent], target.model or ""
    own = (*agent.efforts, *agent.model_efforts.get(model, ()))
    live = live_models(engine, target.agent).get(model, ()) if own else ()
    return tuple(dict.fromkeys([*own, *live]))


def check_abilities(agent: Agent, request: Request) -> tuple[str, ...]:
    """Refuse what the agent cannot really do, as nothing is approximated. Gives its program."""
    if request.access not in (
        levels := levels_of(agent, sandboxed=bool(request.sandbox or request.pool))
    ):
        raise Refused(
            f"{agent.id} cannot enforce access {request.access!r}. "
            f"Use {' or '.join(levels)}, or another agent."
        )
    goes_in_prompt = "system_prompt" in request.presets
    if request.has_system_prompt and not (agent.system_prompt or goes_in_prompt):
        raise Refused(f"{agent.id} takes no system_prompt. Put that text in the prompt.")
    for file in request.attachments:
        if file.media_type not in agent.media_types:
            raise Refused(
                f"{agent.id} cannot be given {file.name}, which is {file.media_type}. "
                "Use another agent, or put it in the folder and name it in the prompt."
            )
    if request.dirs and not agent.takes_dirs:
        raise Refused(f"{agent.id} takes no dirs. Use another agent, or a folder that holds them.")
    if request.agent_args and agent.id == request.target.agent and not agent.takes_args:
        raise Refused(f"{agent.id} takes no agent_args. Leave them out.")
    if request.dirs and request.pool:
        raise Refused("A job on a pool cannot write to dirs on this machine. Leave them out.")
    return () if request.pool else program_of(agent.binary)


def find_ignoring_case(mapping: Mapping[str, T], name: str) -> T | None:
    if name in mapping:
        return mapping[name]
    wanted = folded(name)
    return next((value for key, value in mapping.items() if folded(key) == wanted), None)


def folded(name: str) -> str:
    """The same for every letter case, and for both ways of encoding an accent."""
    return unicodedata.normalize("NFD", name).lower()


def _claim(engine: Engine, agent: Agent, model: str) -> Claim | None:
    listed = find_ignoring_case({name: name for name in (agent.id, *agent.models)}, model)
    claim = engine.hooks.match_model(agent.id, listed or model)
    if listed is None:
        return claim
    if claim:
        return Claim(Rank.EXACT, claim.model)
    return Claim(Rank.EXACT, None if listed == agent.id else listed)


def _with_default_effort(
    engine: Engine, config: Config, target: Target, alias: Alias | None
) -> Target:
    """A default that the agent cannot use is dropped, leaving the agent's own."""
    defaults: Iterable[str | None] = (
        os.environ.get(EFFORT_VARIABLE, "").strip(),
        find_ignoring_case(config.alias_reasoning_effort, target.name or ""),
        config.default_reasoning_effort,
        alias.effort if alias else None,
    )
    effort = next(filter(None, defaults), "").strip().lower()
    return (
        replace(target, effort=effort)
        if effort and effort in efforts_of(engine, target)
        else target
    )


def _route_default_model(engine: Engine, config: Config, model: str) -> Target:
    try:
        return route(engine, config, model)
    except Refused as error:
        raise Refused(f"Fix defaultModel in {engine.config_file(FILE_NAME)}. {error}") from None


def _default_agent(engine: Engine) -> str:
    agents = [agent for agent in engine.agents.values() if agent.binary]
    agents.sort(key=lambda agent: not agent.preferred)
    if not agents:
        raise Refused(
            "No model was given, and no agent's plugin is installed. See `ai-cli plugins`."
        )
    return next(filter(is_installed, agents), agents[0]).id


def _suggestion(engine: Engine, config: Config, model: str) -> str:
    from difflib import get_close_matches  # only a mistake needs it

    names = [*config.alias_model, *standing_aliases(engine, config)]
    names += [name for agent in engine.agents.values() for name in (agent.id, *agent.models)]
    nearest = get_close_matches(model.lower(), list(dict.fromkeys(names)), cutoff=0.4)
    hint = f"The nearest names are: {', '.join(nearest)}. " if nearest else ""
    if broken := engine.plugins.errors:
        hint += f"These plugins failed to load: {', '.join(broken)}. "
    hint += "".join(f"{reason} " for reason in engine.plugins.left_out)
    for agent, backend in dynamic_backends(engine).items():
        if error := backend.get("error"):
            hint += f"The names of {agent} cannot be read: {error} "
    return f"{hint}See `ai-cli models`, or force an agent with AGENT:MODEL."
