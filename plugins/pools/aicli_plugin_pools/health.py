"""What `doctor` says of each pool."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from aicli_core.api import Host, Refused
from aicli_plugin_pools import SETTING, protocol
from aicli_plugin_pools.link import Link
from aicli_plugin_pools.settings import open_pool

_KEY = "aicli-doctor"


def check_installation(host: Host) -> dict[str, dict[str, Any]]:
    names = list(host.config.read().value_of(SETTING))
    with ThreadPoolExecutor() as threads:
        reports = threads.map(lambda name: _check(name, host), names)
        return {f"pool {name}": report for name, report in zip(names, reports, strict=True)}


def _check(name: str, host: Host) -> dict[str, Any]:
    try:
        pool = open_pool(name, host)[1]
        if (problems := pool.problems()) or not pool.is_permanent:
            return {"problems": problems}
        with closing(Link(pool.command(_KEY))) as link:
            return {"problems": [], "agents": link.ask(protocol.Check(_KEY), list[str])}
    except Refused as error:
        return {"problems": [str(error)]}
    except ConnectionError as error:
        return {"problems": [f"It cannot be reached: {error}."]}
