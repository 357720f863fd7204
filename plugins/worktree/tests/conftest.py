import json
import os
import shlex
import subprocess

import pytest

LINES = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def git(folder):
    def git(*arguments, cwd=folder, **options):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
        command = ["git", *identity, *arguments]
        return subprocess.run(command, cwd=cwd, check=True, capture_output=True, **options).stdout

    return git


@pytest.fixture
def repo(folder, git):
    """The work folder as a repository whose one commit has `a.txt`, of twenty lines."""
    (folder / "a.txt").write_bytes(LINES.encode())
    git("init", "--initial-branch=main")
    git("add", ".")
    git("commit", "-m", "First")
    return folder


@pytest.fixture
def commit(git):
    def commit(message="More", **options):
        git("add", "--all", **options)
        git("commit", "-m", message, **options)

    return commit


@pytest.fixture
def changes(client):
    return client.tool("changes")


@pytest.fixture
def work(run):
    """Run a script in a worktree, with `edit` and `git` to hand, and expect it to complete."""
    helpers = (
        "def edit(old, new, path='a.txt'):\n"
        "    Path(path).write_bytes(Path(path).read_bytes().replace(old.encode(), new.encode()))\n"
        "def git(*words):\n"
        "    identity = ['-c', 'user.name=Agent', '-c', 'user.email=agent@localhost']\n"
        "    return subprocess.check_output(['git', *identity, *words], text=True)\n"
    )

    def work(script, **arguments):
        if not arguments.keys() & {"session_id", "after"}:
            arguments.setdefault("worktree", True)
        result = run(helpers + script, **arguments)
        assert result["status"] == "completed", json.dumps(result)
        return result

    return work


@pytest.fixture
def contents():
    """Every file under a folder, `.git` included."""
    return lambda folder: {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def append(file, line):
    with file.open("a") as opened:
        opened.write(f"{line}\n")


@pytest.fixture
def busy(repo, git, commit, tmp_path):
    """A folder with every kind of work that no remote has, and a remote that has moved on."""
    edited = ("unstaged", "staged", "both", "skipped", "assumed", "unpushed", "upstream")
    for name in (*edited, "deleted", "renamed"):
        (repo / name).write_text("".join(f"{name} {number}\n" for number in range(20)))
    commit()
    git("branch", "other")
    git("clone", repo, remote := tmp_path / "remote")
    git("remote", "add", "origin", "../remote")
    for branch in ("ahead", "newer"):
        git("fetch", "origin")
        git("checkout", "-b", branch, cwd=remote)
        append(remote / "upstream", branch)
        (remote / f"upstream-{branch}").write_text(branch)
        commit(cwd=remote)
    append(repo / "unpushed", "my commit")
    (repo / "unpushed-new").write_text("my committed file\n")
    commit()
    git("update-index", "--skip-worktree", "skipped")
    git("update-index", "--assume-unchanged", "assumed")
    for name in ("unstaged", "staged", "both", "skipped", "assumed", "untracked", "staged-new"):
        lines = (f"{name} {n}{' mine' if n in (4, 12) else ''}\n" for n in range(20))
        (repo / name).write_text("".join(lines) + f"my work on {name}\n")
    git("add", "staged", "both", "staged-new")
    git("mv", "renamed", "new-name")
    append(repo / "both", "and some more")
    (repo / "deleted").unlink()
    for name, value in (("user.name", "Test"), ("user.email", "test@localhost")):
        git("config", name, value)
    return repo


@pytest.fixture
def shell(work):
    def shell(script, check=True, **arguments):
        call = f"subprocess.run({script!r}, shell=True, check={check}, stdout=subprocess.PIPE)"
        return work(f"say({call}.stdout.decode() + os.getcwd())", **arguments)

    return shell


@pytest.fixture(params=["without hooks", "with its own PATH"])
def route(request):
    """The start of a script that runs git as real agents do, which leaves one way to watch."""
    if request.param == "with its own PATH":
        return f"PATH={shlex.quote(os.environ['PATH'])}; "
    return (
        "export GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=core.fsmonitor GIT_CONFIG_VALUE_0= "
        "GIT_CONFIG_KEY_1=core.hooksPath GIT_CONFIG_VALUE_1=; "
    )
