"""git's reading commands, for a read-only job in a sandbox.

Options are taken from a list, as git has many that run a program, write a file or read any file.
The settings that name a program are turned off.
"""

import os
import re
import shlex
import subprocess

from aicli_core.api import Access, find_program
from aicli_plugin_direct_api.tools.listing import git_environment
from aicli_plugin_direct_api.tools.shell import run_program
from aicli_plugin_direct_api.tools.workspace import Denied, Result, Tool, ToolError, Workspace

_TIMEOUT_SEC = 120
_OWN_DIFF = ("--no-ext-diff", "--no-textconv", "--submodule=short", "--ignore-submodules=dirty")
# Each command, with the options that it always gets. A submodule has settings of its own.
_COMMANDS = {
    **dict.fromkeys(("log", "show", "diff", "shortlog"), _OWN_DIFF),
    "status": ("--ignore-submodules=dirty",),
    "blame": ("--no-textconv",),
    **dict.fromkeys(("describe", "rev-parse", "rev-list", "merge-base", "cat-file"), ()),
    **dict.fromkeys(("ls-files", "ls-tree", "show-ref", "for-each-ref"), ()),
}
_LONG_OPTIONS = """
    abbrev abbrev-commit abbrev-ref after all all-match always ancestry-path author
    author-date-order before boundary branch branches cached check cherry cherry-mark cherry-pick
    committer compact-summary contains count date date-order decorate deleted diff-filter dirstat
    email exclude-standard extended-regexp find-copies find-renames first-parent fixed-strings
    follow fork-point format full-history full-name full-tree function-context graph grep heads
    histogram ignore-all-space ignore-blank-lines ignore-space-change ignored invert-grep
    is-ancestor is-inside-work-tree left-right line-porcelain long match max-count merge-base
    merged merges modified name-only name-status no-color no-decorate no-merged no-merges no-patch
    no-renames not numbered numstat oneline others parents patch patience pickaxe-regex points-at
    porcelain pretty quiet raw regexp-ignore-case relative remotes reverse short shortstat
    show-prefix show-toplevel since skip sort stage staged stat summary tags topo-order unified
    until untracked-files verify walk-reflogs word-diff
"""
_OPTION = re.compile(
    rf"--(({'|'.join(_LONG_OPTIONS.split())})(=.*)?)?"
    r"|-[abceEfFgilmnopqrRstuwW]+|-[nUMC]?\d*%?(?<!-)|-u(no|all|normal)|-[LG].*",
    re.DOTALL,
)
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "log.diffMerges": "separate",  # "remerge" would run merge drivers
    "log.showSignature": "false",
    "status.submoduleSummary": "false",
    **{f"gpg.{kind}program": os.devnull for kind in ("", "openpgp.", "x509.", "ssh.")},
}
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",  # a partial clone would fetch what it lacks
    "GIT_OPTIONAL_LOCKS": "0",
    "AI_CLI_NO": "false",
    "AI_CLI_NOTHING": "",
}


class Git(Tool, frozen=True):
    """Run one git command that reads, such as `git log -5 --stat`, with no shell or pipe.

    The commands are log, show, diff, status, blame, shortlog, describe, rev-parse, rev-list,
    merge-base, cat-file, ls-files, ls-tree, show-ref and for-each-ref.
    """

    command: str

    @staticmethod
    def is_offered(access: Access, sandboxed: bool) -> bool:
        return sandboxed and access == "read-only"

    def run(self, workspace: Workspace) -> Result:
        words = [word for word in shlex.split(self.command) if word != "--no-pager"]
        name, *arguments = (words[1:] if words[:1] == ["git"] else words) or [""]
        if name not in _COMMANDS:
            raise Denied(f"This job cannot run `git {name}`. It has: {', '.join(_COMMANDS)}.")
        for argument in arguments:
            _check(name, argument, workspace)
        if name == "shortlog" and all(argument.startswith("-") for argument in arguments):
            arguments.append("HEAD")  # or it would read a log from its input
        if (git := find_program("git")) is None:
            raise ToolError("git is not installed.")
        env = git_environment() | _VARIABLES
        options = [word for setting in _SETTINGS.items() for word in ("-c", "=".join(setting))]
        options += _without_filters(git, workspace, env)
        argv = [git, "--no-pager", *options, name, *_COMMANDS[name], *arguments]
        return run_program(argv, workspace, _TIMEOUT_SEC, env)


def _check(command: str, argument: str, workspace: Workspace) -> None:
    """Also after `--`, which an option may have taken as its value."""
    if not argument.startswith("-"):
        if command == "diff":  # it compares any two files, if one is outside the repository
            workspace.locate(argument)
    elif not (_OPTION.fullmatch(argument) or (argument.startswith("-S") and command != "blame")):
        raise Denied(f"This job cannot give git the option {argument}. Do without it.")


def _without_filters(git: str, workspace: Workspace, env: dict[str, str]) -> list[str]:
    """git runs a file's filter to compare it. Unlike `-c`, this option takes any filter's name."""
    argv = [git, "config", "-z", "--name-only", "--get-regexp", r"^filter\."]
    listed = subprocess.run(argv, cwd=workspace.root, env=env, input=b"", capture_output=True)
    return [
        f"--config-env={name}={'AI_CLI_NO' if name.endswith('.required') else 'AI_CLI_NOTHING'}"
        for name in os.fsdecode(listed.stdout).split("\0")[:-1]
    ]
