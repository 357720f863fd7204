"""What a command needs inside a sandbox, and what a sandbox says about itself.

Paths are full paths, and need not exist. One that ends with a separator is a folder.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import astuple


class Guard(Struct, frozen=True, omit_defaults=True):
    """Config in a writable folder that the job must not change, as it acts outside the sandbox.

    A mount can protect only what exists. So a missing folder is made, and a missing file gets the
    neutral text `placeholder`. With None it stays missing, and is moved aside if it appears.

    Without mounts, changes are found afterwards and undone. The agent's own routine writes must not
    count then: `keys` limits a JSON file to the values of these keys, at any depth, and `ignored`
    leaves out the paths in a folder that match these patterns.
    """

    path: str
    placeholder: str | None = None
    keys: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


class Mount(Struct, frozen=True, omit_defaults=True):
    """Show `source` at `path`, with the rights that the command has to `source`.

    An `overlay` shows a folder through the folder `path` instead, which takes all that is written.
    Several for one path lie beneath each other, in order.
    """

    path: str
    source: str
    overlay: bool = False


class Needs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a sandbox has to allow, besides the job's folder. Two can be added with `+`.

    writable: such as the agent's state folder. A missing folder is made, if its path says so.
    readable: paths that would otherwise be hidden, such as a cloud login.
    guarded: config within `writable`.
    scratch: folders within `writable` that other sessions also use and trust. The command gets
        empty ones of its own, where the sandbox has mounts.
    variables: names of the secret variables to pass on, with `*` for any text.
    mounts: ask for these only if the Sandbox `can_mount`. Others leave them out.
    """

    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    guarded: tuple[Guard, ...] = ()
    scratch: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()

    def __add__(self, other: Needs) -> Needs:
        fields = zip(self.__struct_fields__, astuple(self), astuple(other), strict=True)
        return Needs(**{name: tuple(dict.fromkeys(own + more)) for name, own, more in fields})


class Sandbox(Struct, frozen=True):
    """The way in which jobs can be confined on this machine. `name` is None if there is none.

    `gaps` say what it cannot prevent, and `advice` how to get a better one.
    """

    name: str | None = None
    gaps: tuple[str, ...] = ()
    advice: str = ""
    can_mount: bool = False
