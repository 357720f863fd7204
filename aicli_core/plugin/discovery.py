"""Find the installed plugins without importing them."""

import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from aicli_core.system.files import replace_file

GROUP = "aicli"


class Installed(msgspec.Struct, frozen=True):
    name: str
    module: str
    distribution: str = ""
    version: str = ""


class _Index(msgspec.Struct):
    stamp: list[str]
    plugins: list[Installed]


def discover(state_dir: Path) -> list[Installed]:
    """Scanning entry points is a third of a CLI call, so its result is kept between calls."""
    cache = state_dir / f"plugins-{zlib.crc32(os.fsencode(sys.prefix)):08x}.json"
    stamp = _installation_stamp()
    with suppress(OSError, msgspec.DecodeError):
        index = msgspec.json.decode(cache.read_bytes(), type=_Index)
        if index.stamp == stamp:
            return index.plugins
    plugins = _scan()
    with suppress(OSError):
        replace_file(cache, msgspec.json.encode(_Index(stamp, plugins)))
    return plugins


def _installation_stamp() -> list[str]:
    """Changes whenever a distribution is installed, upgraded, reinstalled or removed."""
    stamp = []
    for folder in sys.path:
        with suppress(OSError), os.scandir(folder or ".") as entries:
            stamp += [
                f"{entry.name!a} {entry.stat().st_mtime_ns}"
                for entry in entries
                if entry.name.endswith((".dist-info", ".egg-info"))
            ]
    return stamp


def _scan() -> list[Installed]:
    """Where two plugins want one name, the first has it. Those released with the core go first."""
    from importlib.metadata import distributions, entry_points  # slow, and seldom needed

    cores = [core.version for core in distributions(name="aicli-core")]
    plugins = [
        Installed(point.name, point.value, point.dist.name, point.dist.version)
        for point in entry_points(group=GROUP)
        if point.dist
    ]
    return sorted(plugins, key=lambda plugin: (plugin.version not in cores, plugin.name))
