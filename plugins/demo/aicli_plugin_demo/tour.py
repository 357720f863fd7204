"""`ai-cli demo`: three parallel jobs, through the public API, in folders of their own."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from aicli_core.api import Client, Host, Refused, find_program
from aicli_plugin_demo.narration import follow, heading, show_changes, show_result
from aicli_plugin_demo.project import BUGS, Project
from aicli_plugin_demo.scripted import ScriptedModel

_NEEDED_PLUGINS = ("direct-api", "worktree")  # as in pyproject.toml
_USERS_SETTINGS = ("AI_CLI_PROVIDERS_PATH", "AI_CLI_BREAKER_", "GIT_")
_PAUSE_SEC = 0.3  # between the model's replies, so that the eye can follow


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
    click.echo("The jobs, tool calls and edits are real. Your config and jobs are not touched.")
    if sandbox := client.host.sandbox().name:
        click.echo(f"Each job runs in a sandbox ({sandbox}), as it does by default.")
    else:
        click.echo("No sandbox works here (see `ai-cli doctor`), so these jobs get full access.")
    if worktrees := _git_works():
        project = Project(folder, one_file=True)
        project.commit()
    else:
        click.echo("Worktrees need git, so here each job edits a file of its own.")
        project = Project(folder, one_file=False)
    before, passed_before = project.sources(), project.passing_tests()

    heading(
        f"Three jobs fix three bugs {'in one file, each in a worktree' if worktrees else 'at once'}"
    )
    results = follow(client, _start_jobs(client, model, project, worktrees))

    heading("Results")
    for result in results:
        show_result(result)
    if any(result["status"] != "completed" for result in results):
        raise Refused("A job of the demo failed. Run `ai-cli demo --keep` to keep its logs.")

    if worktrees and (changes := client.tool("changes")):
        state = "untouched" if project.sources() == before else "changed"
        heading(f"The project is {state} so far. `ai-cli apply` merges each job's work into it")
        for result in results:
            files = changes(result["pid"], "apply")["changes"]["files"]
            click.echo(f"  {result['pid']}  {result['name']:9} applied to {', '.join(files)}")

    heading("What changed on disk")
    show_changes(before, project.sources())
    passed = project.passing_tests()
    click.echo(f"\n  {passed} of {len(BUGS)} tests pass; {passed_before} did before.")
    if passed < len(BUGS):
        raise Refused("The demo's fixes did not all arrive. Run `ai-cli demo --keep` to look.")
    tests = {"total": len(BUGS), "passedBefore": passed_before, "passed": passed}
    return {"model": "scripted", "results": results, "tests": tests}


def _start_jobs(
    client: Client, model: ScriptedModel, project: Project, worktrees: bool
) -> list[int]:
    options: dict[str, Any] = {"worktree": True} if worktrees else {}
    pids = []
    for bug in BUGS:
        model.on(bug.prompt, *project.script(bug, _PAUSE_SEC))
        started = client.run(
            bug.prompt,
            work_folder=project.folder,
            model="demo-scripted",
            name=bug.name,
            access="workspace" if client.host.sandbox().name else "full",
            timeout=120,
            **options,
        )
        pids.append(started["pid"])
    return pids


def _git_works() -> bool:
    if (git := find_program("git")) is None:
        return False
    # macOS has a stub in git's place until its developer tools are installed.
    return subprocess.run([git, "--version"], capture_output=True).returncode == 0


def _isolate_environment() -> None:
    """Jobs inherit this process's environment."""
    for name in [name for name in os.environ if name.startswith(_USERS_SETTINGS)]:
        del os.environ[name]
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
    """Jobs outlive their client, and after Ctrl-C these should not."""
    for job in client.host.unfinished_jobs():
        client.kill_process(job.pid)
