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
        assert result["status"] == "completed", result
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
