"""What a command may do with each path. Every backend is given the same Policy."""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

# "scratch" is an empty folder in place of the real one. Without mounts it is the same as "write".
Rule = Literal["hidden", "read", "write", "scratch"]

TEMP = "/tmp"


class Policy(Struct):
    """A rule holds for a path and all beneath it, until a deeper rule. With none, it is "read".

    `sources` has, for some paths, what a backend with mounts shows there in place of the real one.
    `overlays` has, for some folders, those that such a backend shows through them.
    `sockets` has the paths beneath which a command may connect to the Unix sockets of others.
    `outer` is the policy of the sandboxed job that started this one: it holds too.
    """

    rules: dict[str, Rule] = {}
    sources: dict[str, str] = {}
    overlays: dict[str, list[str]] = {}
    sockets: list[str] = []
    outer: Policy | None = None

    def ruling_path(self, path: str) -> str:
        """The path whose rule holds for this one."""
        while path not in self.rules and (parent := os.path.dirname(path)) != path:
            path = parent
        return path

    def rule_for(self, path: str) -> Rule:
        return self.rules.get(self.ruling_path(path), "read")

    def is_in_temp(self, path: str) -> bool:
        """Whether the private temp folder is mounted over it."""
        return TEMP in self.sources and self.ruling_path(path) == TEMP

    def real_rule_for(self, path: str) -> Rule | None:
        """The rule for the real thing at this path, or None if the temp folder covers it."""
        return None if self.is_in_temp(path) else self.rule_for(path)

    def paths(self, *rules: Rule) -> list[str]:
        """Those with one of these rules, each after the folders that hold it."""
        return sorted((path for path, rule in self.rules.items() if rule in rules), key=len)

    def in_order(self) -> list[tuple[str, Rule]]:
        return sorted(self.rules.items(), key=lambda item: len(item[0]))


def is_within(path: str, folder: str) -> bool:
    return PurePath(path).is_relative_to(folder)


def place_of(path: str) -> str:
    """Where a path's own entry is: like `realpath`, but it does not follow a link at the end."""
    folder, name = os.path.split(os.path.normpath(path))
    return os.path.join(os.path.realpath(folder), name)
