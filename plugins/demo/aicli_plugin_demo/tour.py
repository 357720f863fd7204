"""`ai-cli demo`: from three prompts to three commits, through the public API."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from aicli_core.api import Client, Host, Refused, Result, find_program
from aicli_plugin_demo.narration import follow, heading, show_diff
from aicli_plugin_demo.project import BUGS, Bug, Project
from aicli_plugin_demo.script import teach
from aicli_plugin_demo.scripted import ScriptedModel

_NEEDED_PLUGINS = ("checks", "direct-api", "worktree")  # as in pyproject.toml
_USERS_SETTINGS = ("AI_CLI_PROVIDERS_PATH", "AI_CLI_BREAKER_", "GIT_")


def run_demo(keep: bool) -> dict[str, Any]:
    _isolate_environment()
    with ExitStack() as stack:
        scratch = _scratch_folder(stack, keep)
        model = stack.enter_context(ScriptedModel())
        client = _client(scratch, model.url)
        stack.callback(_stop_jobs, client)
        report = _tour(client, model, scratch / "shop")
    if keep:
        report |= {"workFolder": str(scratch / "shop"), "stateDir": str(scratch / "state")}
        click.echo(f"\nThe project is in {scratch / 'shop'}. To list its jobs, set")
        click.echo(f"AI_CLI_STATE_DIR to {scratch / 'state'} and run `ai-cli ps`.")
    heading("Now with a real agent, in a project of yours (`ai-cli doctor` lists them):")
    click.echo('  ai-cli run --wait "Explain what this project does"')
    return report


def _tour(client: Client, model: ScriptedModel, folder: Path) -> dict[str, Any]:
    click.echo("The model here is scripted: its replies are fixed, and served from this machine.")
    click.echo("The jobs, edits and tests are real. Your config and jobs are not touched.")
    if sandbox := client.host.sandbox().name:
        click.echo(f"Each job runs in a sandbox ({sandbox}), as it does by default.")
    else:
        click.echo("No sandbox works here (see `ai-cli doctor`), so these jobs get full access.")
    project = Project(folder, _git_works())
    teach(model, project)
    if project.has_git:
        heading("shop.py has three bugs, and an edit of yours that is not committed")
        show_diff(users_edit := project.uncommitted_lines())
        heading(
            "Three jobs fix them at once, each in a copy, until the tests pass",
            "ai-cli run --name NAME --worktree --verify 'python -m unittest' PROMPT",
        )
    else:
        click.echo("Copies and commits need git, so here each job edits a file of its own.")
        heading(
            "Three jobs fix three bugs at once, until their tests pass",
            "ai-cli run --name NAME --verify 'python -m unittest test_NAME' PROMPT",
        )
    results = follow(client, [_start_job(client, project, bug) for bug in BUGS])
    report: dict[str, Any] = {"model": "scripted", "results": results}

    if project.has_git:
        report["merges"] = _merge(client, [result["pid"] for result in results])
        report["commits"] = _test_commits(project)
        _require(project.uncommitted_lines() == users_edit, "The uncommitted edit has changed.")
        heading("Your edit is as you left it, and is in none of the commits")
        show_diff(users_edit)
    passed = project.passing_tests()
    _require(passed == len(BUGS), "The demo's fixes did not all arrive.")
    click.echo(f"\n{passed} of {len(BUGS)} tests pass in the folder.")
    return report | {"tests": {"total": len(BUGS), "passed": passed}}


def _start_job(client: Client, project: Project, bug: Bug) -> int:
    options: dict[str, Any] = {"verify": project.verify_command(bug), "worktree": project.has_git}
    return client.run(
        bug.prompt,
        work_folder=project.folder,
        model="demo-scripted",
        name=bug.name,
        access="workspace" if client.host.sandbox().name else "full",
        timeout=120,
        **options,
    )["pid"]


def _merge(client: Client, pids: list[int]) -> list[Result]:
    heading(
        "One command merges, tests and commits each. A conflict goes back to its agent",
        f"ai-cli apply {' '.join(bug.name for bug in BUGS)} --resolve --commit",
    )
    changes = client.tool("changes")
    assert changes
    return follow(client, changes(action="apply", pids=pids, resolve=True, commit=True)["pids"])


def _test_commits(project: Project) -> list[dict[str, Any]]:
    heading("The commits, each checked out and tested")
    commits = []
    for line in project.git("log", "--reverse", "--format=%h %s").splitlines()[1:]:
        commit, _, subject = line.partition(" ")
        passed = project.passing_tests(commit)
        _require(passed > 0, f"The tests fail at commit {commit}.")
        click.echo(f"  {commit}  {subject:36} {click.style(f'{passed} passed', fg='green')}")
        commits.append({"id": commit, "subject": subject, "passed": passed})
    return commits


def _require(is_so: bool, otherwise: str) -> None:
    if not is_so:
        raise Refused(f"{otherwise} Run `ai-cli demo --keep` to look.")


def _git_works() -> bool:
    if (git := find_program("git")) is None:
        return False
    # macOS has a stub in git's place until its developer tools are installed.
    return subprocess.run([git, "--version"], capture_output=True).returncode == 0


def _isolate_environment() -> None:
    """Jobs inherit this process's environment."""
    for name in [name for name in os.environ if name.startswith(_USERS_SETTINGS)]:
        del os.environ[name]
    # Leave out the user's hooks, templates and signing.
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])


def _scratch_folder(stack: ExitStack, keep: bool) -> Path:
    prefix = "ai-cli-demo-"
    if keep:
        return Path(tempfile.mkdtemp(prefix=prefix))
    temporary = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
    return Path(stack.enter_context(temporary))


def _client(scratch: Path, url: str) -> Client:
    config = scratch / "config"
    config.mkdir()
    (config / "providers.json").write_text(json.dumps({"providers": {"demo": {"base_url": url}}}))
    client = Client(Host(scratch / "state", config))
    loaded = {plugin.name for plugin in client.host.plugins}
    for name in _NEEDED_PLUGINS:
        if name not in loaded:
            raise Refused(
                f"The demo needs the {name} plugin, which is not loaded. "
                "Install or enable it: `ai-cli plugins` shows its state."
            )
    return client


def _stop_jobs(client: Client) -> None:
    """Jobs outlive their client, and after Ctrl-C these should not. Those that wait go first."""
    for job in sorted(client.host.unfinished_jobs(), key=lambda job: -job.pid):
        client.kill_process(job.pid)
