"""The environment variables that the user's providers need."""

import re

from aicli_core.api import Host, Refused, Variables
from aicli_plugin_direct_api.paths import providers_path
from aicli_plugin_direct_api.provider import key_variables_of
from aicli_plugin_direct_api.providers import Providers


def describe_variables(host: Host) -> Variables:
    try:
        entries = Providers.read(providers_path(host)).entries.values()
    except Refused:
        return Variables()
    names = {name for entry in entries for name in key_variables_of(entry)}
    # A provider also needs the variables of those headers that are no secret.
    for entry in entries:
        for setting, headers in entry.items() if isinstance(entry, dict) else ():
            if re.sub(r"[\s_-]", "", setting).lower() == "headersenv" and isinstance(headers, dict):
                names.update(name.strip() for name in headers.values() if isinstance(name, str))
    return Variables(configured=tuple(sorted(names)))
