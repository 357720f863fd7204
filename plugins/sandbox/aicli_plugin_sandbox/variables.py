"""The variables with which ordinary tools work in the sandbox."""

import os
import shlex
import sys
from pathlib import Path

from aicli_core.api import Command, Job, project_of, replace_file
from aicli_plugin_sandbox import caches
from aicli_plugin_sandbox.planning import Plan
from aicli_plugin_sandbox.policy import TEMP, Policy

_PNPM_HOOK = Path(__file__).with_name("pnpm_hook.cjs").read_bytes()  # before any upgrade
_UNSIGNED = "'commit.gpgsign=false' 'tag.gpgsign=false'"  # the keys are hidden


def for_tools(command: Command, job: Job, plan: Plan, policy: Policy) -> dict[str, str | None]:
    """`command.env`, and more."""
    temp = TEMP if TEMP in policy.sources else str(plan.temp)
    defaults = caches.variables(plan.cache) | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), temp)
    env = {**defaults, **_for_pnpm(job, plan), **command.env}
    given = {**os.environ, **command.env}
    env["GIT_CONFIG_PARAMETERS"] = f"{given.get('GIT_CONFIG_PARAMETERS') or ''} {_UNSIGNED}".strip()
    if any(policy.rule_for(os.path.realpath(path)) == "hidden" for path in plan.copies):
        env |= _in_place_of_hidden_files(plan, given)
    return env


def _in_place_of_hidden_files(plan: Plan, given: dict[str, str | None]) -> dict[str, str]:
    """A login shell resets PATH, and cannot read the profile that would set it again."""
    script = f"PATH={shlex.quote(given.get('PATH') or '')}:$PATH\n"
    if earlier := given.get("BASH_ENV"):
        script += f". {shlex.quote(earlier)}\n"
    replace_file(file := plan.own / "bash-env", os.fsencode(script))
    npmrc = plan.copies.get(str(Path.home() / ".npmrc"))
    return {"BASH_ENV": str(file)} | ({"NPM_CONFIG_USERCONFIG": npmrc} if npmrc else {})


def _for_pnpm(job: Job, plan: Plan) -> dict[str, str]:
    """Only in a project that uses it, since npm warns about these."""
    folders = (Path(job.request.folder), project_of(job.request.folder))
    if not any((folder / "pnpm-lock.yaml").exists() for folder in folders):
        return {}
    replace_file(hook := plan.own / "pnpm-hook.cjs", _PNPM_HOOK)
    settings = {
        "store_dir": str(plan.cache / "pnpm/store"),
        "global_pnpmfile": str(hook),
        "package_import_method": "clone-or-copy",  # no hard links into the cache
    }
    data = "~/Library" if sys.platform == "darwin" else "~/.local/share"
    home = os.environ.get("PNPM_HOME") or f"{os.environ.get('XDG_DATA_HOME') or data}/pnpm"
    return {"AI_CLI_PNPM_STORE": os.path.expanduser(f"{home}/store")} | {
        f"{tool}_config_{name}": value
        for tool in ("npm", "pnpm")  # the second since its version 11
        for name, value in settings.items()
    }
