"""Whatever git commands an agent runs, all of its edits are applied and none of the user's lost."""

import json
import os
import random

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")

COMMANDS = [
    "git checkout -b behind origin/main",
    "git checkout -f -b ahead origin/ahead",
    "git checkout -f --detach HEAD~1",
    "git checkout -- .",
    "git switch --discard-changes other",
    "git checkout --orphan empty && git rm -rf .",
    "git reset --hard",
    "git reset --hard origin/main",
    "git reset --soft HEAD~1",
    "git reset --hard origin/main && git reset ORIG_HEAD",
    "git checkout -f other && git commit --amend -m Amended",
    "git restore --staged --worktree .",
    "git stash",
    "git stash -u",
    "git stash -u && git stash drop",
    "git stash && git stash pop",
    "git clean -fdx",
    "git clean -f untracked",
    "git rm -f staged-new",
    "git rebase --autostash origin/ahead",
    "git stash && git pull --no-rebase --no-edit origin newer",
    "git pull --rebase --autostash origin newer",
    "git commit -am Mine",
    "git commit -a --amend -m Amended",
    "git add -A",
    "git add -A && git commit -m All && git checkout other",
    "git update-index --no-skip-worktree skipped && git checkout skipped",
    "git update-index --no-assume-unchanged assumed && git checkout assumed",
    "git sparse-checkout set --no-cone /a.txt",
    "git stash -u && git checkout other && git checkout - && git stash pop",
]
TRACKED = ("unstaged", "staged", "both", "skipped", "assumed", "unpushed", "upstream")
NAMES = (*TRACKED, "untracked", "staged-new")
# Hooks do not show where these end, so apply may refuse rather than hold back.
UNSEEN_ENDS = ("git clean", "git stash -u")

# A step is a shell command, or an edit: a file, a line number, its new text, and how it is saved.
# The agent reports for itself which files git changed, so the check relies on nothing of ours.
AGENT = """
import json
def read():
    return {name: Path(name).read_text() for name in NAMES if os.path.exists(name)}
disturbed, edits, failed = set(), [], []
for step in STEPS:
    before = read()
    if isinstance(step, str):
        if subprocess.run(ROUTE + step, shell=True, stdout=2).returncode:
            failed.append(step)
        disturbed |= {name for name, _ in before.items() ^ read().items()}
    elif step[0] in before:
        name, number, text, saved_as = step
        lines = before[name].splitlines()
        lines[number] = text
        Path(saved_as).write_text("\\n".join(lines) + "\\n")
        os.replace(saved_as, name)
        edits.append([name, number])
stuck = bool(git("ls-files", "--unmerged")) or os.path.exists(".git/MERGE_HEAD")
say(json.dumps([sorted(disturbed), edits, failed, stuck, read()]))
"""


@pytest.fixture
def agent(work, route):
    def agent(steps, **arguments):
        print(steps)
        result = work(f"NAMES, STEPS, ROUTE = {NAMES, steps, route!r}{AGENT}", **arguments)
        return result, *json.loads(answer(result))

    return agent


def with_lines(text, lines):
    return "".join(f"{lines.get(n, line)}\n" for n, line in enumerate(text.splitlines()))


@pytest.mark.parametrize("command", COMMANDS)
def test_only_the_agents_own_work_is_applied(busy, agent, changes, contents, command):
    before = contents(busy)
    result, _, edits, failed, *_ = agent([command, *([n, 0, "agent", ".new"] for n in TRACKED)])
    assert not failed
    changes(result["pid"], "apply")
    edited = {name: with_lines(before[name].decode(), {0: "agent"}).encode() for name, _ in edits}
    assert contents(busy) == before | edited


def random_steps(rng, job):
    steps = rng.choices(COMMANDS, k=rng.randint(0, 3))
    for count in range(4):
        name, number = rng.choice(NAMES), rng.choice([0, 4, 8, 12, 16])
        undone = f"{name} {number}"  # as committed
        text = undone if rng.random() < 0.2 else f"job {job} edit {count}"
        steps.append([name, number, text, rng.choice([name, ".new"])])
    rng.shuffle(steps)
    return steps


@pytest.mark.parametrize("seed", range(int(os.environ.get("GIT_SEQUENCES", "6"))))
def test_random_sequences(busy, agent, changes, contents, route, seed):
    before, rng = contents(busy), random.Random(f"{seed} {route[0]}")
    # By file and line, the texts that may be there after apply.
    allowed = {name: [{line} for line in before[name].decode().splitlines()] for name in NAMES}
    link, disturbed, entangled, may_refuse = {}, set(), set(), False
    for job in range(rng.randint(1, 2)):
        steps = random_steps(rng, job)
        result, by_git, edits, _, stuck, files = agent(steps, **link)
        link = rng.choice([{"session_id": result["session_id"]}, {"after": [result["pid"]]}])
        disturbed.update(by_git)
        for name, number in edits:
            if name not in TRACKED or allowed[name][number] != {f"{name} {number}"}:
                entangled.add(name)
        is_unseen = route.startswith("PATH") and any(end in str(steps) for end in UNSEEN_ENDS)
        may_refuse |= stuck or bool(entangled & disturbed) or (is_unseen and bool(edits))
        for name, text in files.items():
            for number, line in enumerate(text.splitlines()[:20]):
                if name not in disturbed or line.startswith(f"job {job}"):
                    allowed[name][number] = {line}
                elif [name, number] in edits or line.startswith("job"):
                    allowed[name][number].add(line)
    try:
        changes(result["pid"], "apply")
    except Refused:
        assert may_refuse
        assert contents(busy) == before
        return
    after = contents(busy)
    for name in NAMES:
        lines = after[name].decode().splitlines()
        assert all(line in texts for line, texts in zip(lines, allowed[name], strict=True)), name
    assert after == before | {name: after[name] for name in NAMES}
