"""The `.git` that an agent finds in its worktree.

It borrows the user's history and settings, but its branches, index and stash are its own.
`git worktree add` would share the branches and the stash.
"""

import os
import shutil
from pathlib import Path

from aicli_plugin_worktree.git import Git
from aicli_plugin_worktree.repository import Repository

OVERRIDES = "[core]\nbare = false\nsparseCheckout = false\nfsmonitor = false\n[gc]\nauto = 0\n"


def make_clone(source: Repository, tree: Path, head: str | None) -> None:
    """What was uncommitted becomes a commit, so that a stash or a reset cannot undo it."""
    git, git_dir = Git(tree), tree / ".git"
    object_format = source.git.text("rev-parse", "--show-object-format")
    git.run("init", "--quiet", "--template=", f"--object-format={object_format}")
    git.run("config", "include.path", str(source.git_dir / "config"))
    with (git_dir / "config").open("a", encoding="utf-8") as config:
        config.write(OVERRIDES)
    objects = os.fsencode((source.git_dir / "objects").as_posix())
    (git_dir / "objects/info/alternates").write_bytes(objects + b"\n")
    kinds = ("refs/heads", "refs/remotes", "refs/tags")
    refs = source.git.run("for-each-ref", "--format=%(objectname) %(refname)", *kinds)
    (git_dir / "packed-refs").write_bytes(refs)
    source.copy_ignore_rules(git_dir)
    for name in ("shallow", "info/attributes"):
        if (source.git_dir / name).is_file():
            shutil.copyfile(source.git_dir / name, git_dir / name)
    branch = source.git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
    git.run("symbolic-ref", "HEAD", branch or "refs/heads/ai-cli")

    if head:
        git.run("update-ref", "HEAD", head)
        git.run("read-tree", head)
    git.run("-c", "core.safecrlf=false", "add", "--all")
    files = git.text("write-tree")
    if not head or files != git.text("rev-parse", "HEAD^{tree}"):
        git.run("update-ref", "HEAD", git.commit(files, head, "Uncommitted changes in the folder"))
