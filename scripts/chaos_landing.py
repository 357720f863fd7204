"""Kill `apply`, `undo` and the merge queue at random moments, then audit the user's folder.

    python scripts/chaos_landing.py --seed 1
    python scripts/chaos_landing.py --rounds 10 --sabotage keep-half   # must report violations

The seed fixes the operations and the delays; the scheduler decides where the blows land. Only its
own commands and the supervisors of its own scratch state folder are signalled. POSIX only.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from aicli_core.api import Client
from aicli_core.testing import AI_CLI, install_standin
from aicli_core.testing.driving import processes_using
from aicli_core.testing.installing import install_plugin

FILES = 300  # of each kind, so that writing them takes long enough to be hit
OPERATIONS = {
    "apply": ("apply",),
    "undo": ("undo",),
    "commit": ("apply", "--commit"),
    "branch": ("apply", "--branch", "topic"),
    "submodule": ("apply", "--commit"),  # with most of the job's files in one
    "queue": ("apply", "--resolve", "--commit"),
}

# Each breaks recovery in one way, to show that the audit notices.
SABOTAGE = {
    "keep-half": "files.take_back = lambda *_, **__: None",
    "stale-index": "refs.update_index = lambda *_: None",
}
SABOTEUR = """
from aicli_core.api import hookimpl
from aicli_plugin_worktree.landing import files, refs

@hookimpl
def prepare_job():
    "With a hook, supervisors load this too."
"""

JOB = """
for n in range({files}):
    os.rename(f"{name}/old-{{n}}", f"{name}/new-{{n}}")
    write(f"{name}/edited-{{n}}", f"{name} {{n}}")
write("shared", open("shared").read().replace("middle", "{name}"))
say("The work of {name}.")
"""
RESOLVER = """write("shared", "".join(line for line in open("shared") if line[0] not in "<=>"))"""
SHARED = "top\n.\n{}\n.\n.\n.\nbottom\n".format
MINE = {"staged": "staged by the user", "untracked": "the user's"}

Files = dict[str, str]


class Seen(NamedTuple):
    files: Files
    commits: list[str]  # since the first, on either branch
    staged: list[str]


def committed_files(done: list[str]) -> Files:
    """The project with the work of these jobs, worked out without ai-cli."""
    files = {"prose.py": RESOLVER, "shared": SHARED("\n".join(done) or "middle")}
    for name in ("one", "two"):
        for n in range(FILES):
            files[f"{name}/{'new' if name in done else 'old'}-{n}"] = f"moved by {name}: {n}"
            files[f"{name}/edited-{n}"] = f"{name} {n}" if name in done else f"first {n}"
    return files


def folder_files(done: list[str]) -> Files:
    files = committed_files(done)
    return files | MINE | {"shared": files["shared"] + "the user's line\n"}


def is_gits(path: str) -> bool:
    return any(part.startswith(".git") for part in path.split("/"))


class Round:
    def __init__(self, root: Path, number: int, operation: str, dice: random.Random) -> None:
        self.state, self.folder = root / "state", root / f"project-{number}"
        self.operation, self.dice, self.client = operation, dice, Client()
        self.names = ["one", "two"] if operation == "queue" else ["one"]
        self.write(committed_files([]))
        self.git("init", "--initial-branch=main")
        if operation == "submodule":
            for command in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "First")):
                self.git("-C", "one", *command)
            self.git("submodule", "--quiet", "add", "./one", "one")
            absorb = ["git", "submodule", "absorbgitdirs"]  # it cannot be made quiet
            subprocess.run(absorb, cwd=self.folder, check=True, capture_output=True)
        self.git("add", ".")
        self.git("commit", "-m", "First")
        (hook := self.folder / ".git/hooks/pre-commit").write_text("#!/bin/sh\nsleep 0.02\n")
        hook.chmod(0o755)
        self.write(folder_files([]))
        self.git("add", "staged")
        in_place = operation == "undo" and dice.random() < 0.5
        scripts = (JOB.format(name=name, files=FILES) for name in self.names)
        self.pids = [self.run(script, worktree=not in_place, verify="true") for script in scripts]
        if operation == "undo":
            subprocess.run([*AI_CLI, "apply", str(self.pids[0])], check=True, capture_output=True)
        self.command = [*AI_CLI, *OPERATIONS[operation], *map(str, self.pids)]

    def write(self, files: Files) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def git(self, *arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=self.folder, text=True)

    def run(self, script: str, **options: object) -> int:
        options |= {"work_folder": self.folder, "model": "standin", "access": "full"}
        return self.client.run(script, wait=True, **options)["pid"]

    def strike(self) -> str:
        """Most blows come soon after the journal appears, or as files are swapped.

        Says where this one landed.
        """
        command = subprocess.Popen(
            self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        for _ in range(self.dice.randint(1, len(self.names)) * (self.dice.random() < 0.85)):
            for is_awaited in (False, True):
                while command.poll() is None and self.is_writing() != is_awaited:
                    time.sleep(0.001)
        if self.operation != "branch" and self.dice.random() < 0.5:
            while command.poll() is None and not any(self.folder.glob(".ai-cli-apply-*/old")):
                time.sleep(0.001)
            time.sleep(self.dice.expovariate(1 / 0.03))
        else:
            time.sleep(self.dice.expovariate(1 / self.dice.choice([0.05, 0.3])))
        if command.poll() is not None:
            return "too late"
        command.kill()
        command.wait()
        for process in processes_using(self.state) if self.operation == "queue" else ():
            with suppress(psutil.Error):
                if ".supervisor" in " ".join(process.cmdline()):
                    process.kill()
        if not self.is_writing():
            return "outside a write"
        is_whole = any(
            self.look().files == folder_files(done) for done in ([], ["one"], self.names)
        )
        return "in a write" if is_whole else "with half the files written"

    def is_writing(self) -> bool:
        return any(self.state.glob("worktrees/*.writing"))

    def look(self, *, with_stage: bool = False) -> Seen:
        files = {}
        for file in filter(Path.is_file, self.folder.rglob("*")):
            name = file.relative_to(self.folder).as_posix()
            if not is_gits(name) and (with_stage or not name.startswith(".ai-cli-")):
                files[name] = file.read_text()
        commits = self.git("log", "--all", "--reverse", "--topo-order", "--format=%s")
        staged = self.git("diff", "--cached", "--name-only")
        if self.operation == "submodule":  # one that differs from its pointer counts as staged
            staged += self.git("diff", "--name-only", "--", "one")
        return Seen(files, commits.splitlines()[1:], staged.split())

    def expected(self, done: list[str]) -> Seen:
        has_commits = self.operation not in ("apply", "undo")
        commits = [f"The work of {name}" for name in done] if has_commits else []
        return Seen(folder_files([] if self.operation == "branch" else done), commits, ["staged"])

    def applied(self) -> list[str]:
        states = (self.client.get_result(pid)["changes"].get("state") for pid in self.pids)
        return [name for name, state in zip(self.names, states, strict=True) if state == "applied"]

    def audit(self) -> Iterator[str]:
        time.sleep(0.3)  # for a git command that the blow left running
        for row in self.client.list_processes(limit=4):
            self.client.wait([row["pid"]], timeout=0)
        self.run("pass")  # any writing job clears up first
        yield from self.differences("after the blow", self.applied())
        goal = [] if self.operation == "undo" else self.names
        if self.applied() != goal:
            again = subprocess.run(self.command, capture_output=True, text=True)
            if again.returncode:
                yield f"it failed when run again: {(again.stderr or again.stdout)[-400:]}"
        yield from self.differences("when run again", goal)
        if subprocess.run(["git", "fsck"], cwd=self.folder, capture_output=True).returncode:
            yield "git fsck fails"
        if self.expected(goal).commits:
            tip = "topic" if self.operation == "branch" else "main"
            if self.git("show", f"{tip}:shared") != committed_files(goal)["shared"]:
                yield "the commit has the wrong lines, or the user's"

    def differences(self, when: str, done: list[str]) -> Iterator[str]:
        seen, expected = self.look(with_stage=True), self.expected(done)
        for part, one, other in zip(Seen._fields, seen, expected, strict=True):
            if one != other:
                yield f"{when}, with {done} applied, the {part} are wrong"


def isolate(root: Path, sabotage: str | None) -> None:
    install_standin(site := root / "site")
    if sabotage:
        install_plugin(site, "saboteur", SABOTEUR + SABOTAGE[sabotage])
    sys.path.insert(0, str(site))
    for name in [name for name in os.environ if name.startswith(("AI_CLI_", "GIT_", "XDG_"))]:
        del os.environ[name]
    os.environ.update(
        HOME=str(root),
        PYTHONPATH=str(site),
        AI_CLI_STATE_DIR=str(root / "state"),
        AI_CLI_CONFIG_DIR=str(root / "config"),
        AI_CLI_BREAKER_DISABLED="true",
    )
    settings = "[user]\nname = User\nemail = user@localhost\n[gc]\nauto = 0\n"
    (root / ".gitconfig").write_text(settings)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--only", choices=OPERATIONS)
    parser.add_argument("--sabotage", choices=SABOTAGE)
    arguments = parser.parse_args()
    operations = [arguments.only] if arguments.only else list(OPERATIONS)
    blows, violations = Counter[str](), list[str]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        isolate(root := Path(scratch).resolve(), arguments.sabotage)
        for number in range(arguments.rounds):
            operation = operations[number % len(operations)]
            trial = Round(root, number, operation, random.Random(f"{arguments.seed} {number}"))
            blows[f"{operation}, {trial.strike()}"] += 1
            violations += (f"round {number}, {operation}: {it}" for it in trial.audit())
    print(json.dumps({"blows": dict(sorted(blows.items())), "violations": violations}, indent=2))
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
