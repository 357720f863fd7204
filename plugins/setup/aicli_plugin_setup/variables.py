"""The environment variables that jobs need. Only their names are read, never their values."""

import os
import re
from fnmatch import fnmatchcase

from aicli_core.api import Host

FOLDER_VARIABLES = ("AI_CLI_STATE_DIR", "AI_CLI_CONFIG_DIR", "XDG_STATE_HOME", "XDG_DATA_HOME")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_FOR_ANY_AGENT = (
    *("AI_CLI_*", "*_CLI_NAME", "*_API_KEY", "XDG_CONFIG_HOME"),
    *("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_JOB_MARKER = "AI_CLI_JOB"  # describes the job that setup runs in, if any


def needed_variables(host: Host) -> tuple[set[str], set[str]]:
    """Those that are set now, and those that an agent's config names, whether set or not."""
    agents = [host.variables(agent) for agent in host.agents]
    patterns = {*_FOR_ANY_AGENT, *(pattern for agent in agents for pattern in agent.patterns)}
    present = {
        name
        for name in os.environ
        if name.upper() in _PROXIES or any(fnmatchcase(name, pattern) for pattern in patterns)
    }
    configured = {name for agent in agents for name in agent.configured}
    transient = {name for agent in agents for name in agent.transient}
    left_out = {*FOLDER_VARIABLES, _JOB_MARKER, *transient}
    return _names(present - left_out), _names(configured - left_out)


def _names(words: set[str]) -> set[str]:
    """Clients cannot refer to other names, and in a config such a word may be a pasted key."""
    return {word for word in words if re.fullmatch(r"\w+", word)}
