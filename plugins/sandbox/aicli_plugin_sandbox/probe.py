"""Choose a backend by trying each. That takes a while, so the choice is remembered."""

import os
import time
import zlib
from contextlib import suppress

import msgspec

from aicli_core.api import Host, Sandbox, replace_file

_REMEMBER_SEC = 600
# What decides whether a process may make a sandbox. Machines and containers may share a store.
_OWN_STATUS = (b"Uid", b"CapEff", b"NoNewPrivs", b"Seccomp")


def find_sandbox(refresh: bool, host: Host) -> Sandbox:
    memo = host.state_dir / f"sandbox-{zlib.crc32(ascii(_circumstances()).encode()):08x}.json"
    with suppress(OSError, msgspec.DecodeError):
        if not refresh and abs(time.time() - memo.stat().st_mtime) < _REMEMBER_SEC:
            return msgspec.json.decode(memo.read_bytes(), type=Sandbox)
    from aicli_plugin_sandbox.trial import try_backends

    found = try_backends(host.state_dir)
    with suppress(OSError):
        if found.name:  # or a fix would seem not to work
            host.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(memo, msgspec.json.encode(found))
        else:
            memo.unlink()
    return found


def _circumstances() -> list[object]:
    facts: list[object] = [os.environ.get("AI_CLI_BWRAP"), os.path.exists("/usr/bin/bwrap")]
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        facts += [line for line in status if line.startswith(_OWN_STATUS)]
        facts += [os.readlink(f"/proc/self/ns/{name}") for name in ("user", "mnt", "pid")]
    return facts
