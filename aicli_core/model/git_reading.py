"""The git commands that a `read-only` job may run, for agents that otherwise have no shell there.

A line is permitted if all of it matches ALLOWED and no part matches FORBIDDEN. Both are written in
what Python and RE2 have in common, so an agent's own policy can hold them. A permitted line is one
command, and a POSIX shell finds nothing in it to expand.
"""

import os
import re

COMMANDS = (
    *("status", "diff", "log", "show", "blame", "shortlog", "describe"),
    *("ls-files", "ls-tree", "cat-file", "rev-parse", "rev-list", "merge-base", "show-ref"),
)
RULE = (
    f"At read-only access the shell runs only git {', '.join(COMMANDS)}. Give one command, with "
    "no pipe, redirection, variable or unquoted wildcard."
)

_PLAIN = r"[ A-Za-z0-9_./:=@^~,+%-]*"
_TEXT = r"[^\x00-\x1f'\x22\\$`!]*"  # \x22 is the double quote
_MAX_QUOTED = 8  # written out, as some policies take no repeated group
_ARGUMENTS = _PLAIN + rf"""('{_TEXT}'{_PLAIN}|"{_TEXT}"{_PLAIN}|)""" * _MAX_QUOTED
ALLOWED = rf"git (--no-pager |)({'|'.join(COMMANDS)})( {_ARGUMENTS}|)"

# The shortest forms of the options that write a file or start a program, however they are quoted.
_OPTIONS = ("--ou", "--ext", "--help", "--show-sig", "--textc", "--fil")
FORBIDDEN = " (" + "|".join(r"['\x22\\]*".join(["", *option]) for option in _OPTIONS) + ")"


def permits(line: str) -> bool:
    return bool(re.fullmatch(ALLOWED, line)) and not re.search(FORBIDDEN, line)


def variables() -> dict[str, str | None]:
    """Keep git off the network, and away from a bare repository among the project's files."""
    settings = os.environ.get("GIT_CONFIG_PARAMETERS", "")
    return {
        "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch what it lacks
        "GIT_CONFIG_PARAMETERS": f"{settings} 'safe.bareRepository=explicit'".lstrip(),
    }
