"""Call the agents' `check_agent` hooks side by side, for `doctor` and `models --refresh`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from aicli_core.engine.context import Engine
from aicli_core.model.agents import Agent, Health
from aicli_core.model.errors import Refused
from aicli_core.system.probes import Probe


def check_agents(
    engine: Engine, agents: Sequence[Agent], timeout: float, list_models: bool = False
) -> dict[str, Health]:
    """A check that fails or passes its deadline becomes that agent's problem."""

    def check(agent: Agent) -> tuple[str, Health]:
        try:
            health = engine.hooks.check_agent(agent.id, Probe(agent, timeout), list_models)
        except Refused as error:
            health = Health(problems=(str(error),))
        return agent.id, health or Health()

    with ThreadPoolExecutor(max(1, len(agents))) as pool:
        return dict(pool.map(check, agents))
