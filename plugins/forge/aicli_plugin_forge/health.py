"""Forge's version."""

from aicli_core.api import Health, Probe


def check_agent(probe: Probe) -> Health:
    version = probe.version()
    if "Commit SHA" in probe.run("--version").stdout:  # Foundry's Ethereum tool has the same name
        return Health(problems=("This forge is Foundry's. Set FORGE_CLI_NAME to the agent.",))
    return Health(version=version)
