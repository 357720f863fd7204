"""A pool's entry in `config.json`."""

import msgspec

from aicli_core.api import Host, Pool, Refused, name_some
from aicli_plugin_pools import SETTING


class Settings(msgspec.Struct, frozen=True, rename="camel"):
    """The keys that every kind of pool has."""

    variables: tuple[str, ...] = ()
    max_concurrent: int = 16
    unreachable_sec: float | None = None


def open_pool(name: str, host: Host) -> tuple[Settings, Pool]:
    snapshot = host.config.read()
    pools = snapshot.value_of(SETTING)
    if name not in pools:
        known = f"The pools are: {name_some(list(pools))}." if pools else "There is none yet."
        raise Refused(f"No pool is named {name[:80]!r} under `pools` in {snapshot.path}. {known}")
    try:
        settings = msgspec.convert(pools[name], Settings, strict=False)
        if settings.max_concurrent < 1:
            raise Refused("maxConcurrent must be 1 or more")
        common = Settings.__struct_encode_fields__
        return settings, host.open_pool({k: it for k, it in pools[name].items() if k not in common})
    except (msgspec.ValidationError, Refused) as error:
        raise Refused(f"Correct the pool {name!r} in {snapshot.path}. {error}") from None
