"""Call the agents' `check_agent` hooks side by side, for `doctor` and `models --refresh`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from aicli_core.engine.host import Host
from aicli_core.engine.probes import Probe
from aicli_core.model.agents import Agent, Health
from aicli_core.model.errors import Refused


def check_agents(
    host: Host, agents: Sequence[Agent], timeout: float, list_models: bool = False
) -> dict[str, Health]:
    """A check that fails or passes its deadline becomes that agent's problem."""

    def check(agent: Agent) -> tuple[str, Health]:
        try:
            health = Probe(agent, timeout).serve(host, "check_agent", list_models=list_models)
        except Refused as error:
            health = Health(problems=(str(error),))
        return agent.id, health or Health()

    with ThreadPoolExecutor(max(1, len(agents))) as pool:
        return dict(pool.map(check, agents))
