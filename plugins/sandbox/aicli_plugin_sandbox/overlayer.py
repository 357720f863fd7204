"""`python -IS overlayer.py WORK UPPER LOWER... [+ ...] -- COMMAND...`: mount overlays, then exec.

Each is mounted on its UPPER folder. bubblewrap can do this itself only from 0.10, so it is done
just before, in a user namespace of our own. Like `launcher.py`, this imports nothing of ai-cli.
"""

import ctypes
import os
import sys

_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x20000
_NO_SUID_OR_DEVICES = 2 | 4
_SIGPIPE, _SIGXFSZ = 13, 25


def _checked(result: int, what: str) -> None:
    if result < 0:
        sys.exit(f"Cannot {what} for the sandbox: {os.strerror(ctypes.get_errno())}")


def _pinned(path: str) -> str | None:
    """A name for a folder that a job cannot redirect. None if it is gone, or has become a link."""
    try:
        name = f"/proc/self/fd/{os.open(path + os.sep, os.O_RDONLY)}"
    except OSError:
        return None
    return name if os.readlink(name) == path else None


def main(words: list[str]) -> None:
    if sys.platform != "linux":
        sys.exit("Only Linux has overlays.")
    end, libc = words.index("--"), ctypes.CDLL(None, use_errno=True)
    user, group = os.geteuid(), os.getegid()
    _checked(libc.unshare(_NEW_USER_AND_MOUNT_NAMESPACES), "make a namespace")
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())
    for overlay in "\0".join(words[:end]).split("\0+\0"):
        work, upper, *lower = map(_pinned, paths := overlay.split("\0"))
        if upper and (beneath := ":".join(filter(None, lower))):
            # Without `volatile`, the command's end would wait for the whole disk to be synced.
            options = f"lowerdir={beneath},upperdir={upper},workdir={work},userxattr,volatile"
            flags = ctypes.c_ulong(_NO_SUID_OR_DEVICES)
            done = libc.mount(b"overlay", upper.encode(), b"overlay", flags, options.encode())
            _checked(done, f"overlay {paths[-1]}")
    for number in (_SIGPIPE, _SIGXFSZ):  # Python ignores these, and the command would inherit that
        libc.signal(number, None)
    os.execvp(words[end + 1], words[end + 1 :])


if __name__ == "__main__":
    main(sys.argv[1:])
