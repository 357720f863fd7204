"""macOS's `sandbox-exec` profile for a Policy. In a profile, the last rule that matches wins."""

import os

from aicli_plugin_sandbox.policy import Policy, Rule

PROGRAM = "/usr/bin/sandbox-exec"

_START = r"""(version 1)
(allow default)
(deny file-write*)
(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|dtracehelper|fd/[0-9]+)$"))
; The caches of the Security framework and of Apple's developer tools.
(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/(C/mds(/|$)|T/xcrun_db)"))
; Each of these would have a program outside do the work.
(deny appleevent-send lsopen job-creation)
(deny signal process-info*)
(allow signal process-info* (target same-sandbox))
(deny network-outbound (remote unix-socket))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
"""
_READ = "file-read-data file-read-xattr"
_RULES: dict[Rule, str] = {
    "hidden": f"(deny {_READ} file-write* (subpath {{0}}))",
    "read": f"(allow {_READ} (subpath {{0}}))\n(deny file-write* (subpath {{0}}))",
    "write": f"(allow {_READ} file-write* network-outbound (subpath {{0}}))",
}


def command(policy: Policy) -> list[str]:
    """The start of a command line. Paths are parameters, so they need no quoting."""
    policy = policy.outer or policy
    steps = [(_RULES["write"], os.path.realpath(os.path.expanduser("~/Library/Keychains")))]
    steps += [(_RULES.get(rule, _RULES["write"]), path) for path, rule in policy.in_order()]
    # Or the job could put a link in its place, for ai-cli or a later job to follow.
    steps += [("(deny file-write-unlink (literal {0}))", path) for path in policy.paths("write")]
    steps += [("(allow network-outbound (subpath {0}))", path) for path in policy.sockets]
    lines = [text.format(f'(param "P{n}")') for n, (text, _) in enumerate(steps)]
    parameters = [f"-DP{n}={path}" for n, (_, path) in enumerate(steps)]
    return [PROGRAM, "-p", _START + "\n".join(lines), *parameters, "--"]
