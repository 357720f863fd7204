"""The `.git` that an agent finds in its worktree.

It borrows the user's history and settings, but its branches, index and stash are its own.
`git worktree add` would share the branches and the stash.
"""

import os
import shutil
from pathlib import Path

from aicli_core.api import Refused
from aicli_plugin_worktree.git import Git, borrow_objects, listing, readable
from aicli_plugin_worktree.repository import Repository

FIRST_TIPS = "ai-cli-first-tips"
OVERRIDES = "[core]\nbare = false\nsparseCheckout = false\nfsmonitor = false\n[gc]\nauto = 0\n"


def make_clone(source: Repository, tree: Path, head: str | None) -> None:
    """What was uncommitted becomes a commit, so that a stash or a reset cannot undo it."""
    git, git_dir = Git(tree), tree / ".git"
    git.run("init", "--quiet", "--template=", f"--object-format={source.object_format}")
    git.run("config", "include.path", str(source.git_dir / "config"))
    with (git_dir / "config").open("a", encoding="utf-8") as config:
        config.write(OVERRIDES)
    borrow_objects(git_dir, source.git_dir)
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
        if absent := set(source.outside_sparse_checkout()):  # they were not deleted
            paths = listing(absent.intersection(git.fields("ls-files")))
            git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=paths)
    git.run("-c", "core.safecrlf=false", "add", "--all")
    files = git.text("write-tree", "--missing-ok")  # a partial clone lacks some blobs
    if not head or files != git.text("rev-parse", "HEAD^{tree}"):
        git.run("update-ref", "HEAD", git.commit(files, head, "Uncommitted changes in the folder"))
    (git_dir / FIRST_TIPS).write_bytes(refs + git.run("rev-parse", "HEAD"))


def set_aside(tree: Path) -> tuple[str, ...]:
    """The branches, and the stash, where the agent left commits that are not checked out."""
    git = _agents_git(tree)
    try:
        known = os.fsdecode((tree / ".git" / FIRST_TIPS).read_bytes()).split()
        options = ("--no-merged=HEAD", "--format=%(objectname) %(refname:short)")
        refs = git.text("for-each-ref", *options, "refs/heads", "refs/stash").splitlines()
    except (OSError, Refused):  # what the agent did to its `.git` must not fail the job
        return ()
    tips = (ref.partition(" ") for ref in refs)
    return tuple(readable(name) for commit, _, name in tips if commit not in known)


def tracked(tree: Path) -> list[str]:
    """The files in the agent's index, where `git mv` and `git add -f` put even ignored ones."""
    try:
        return _agents_git(tree).fields("ls-files")
    except Refused:
        return []


def _agents_git(tree: Path) -> Git:
    """The agent may have rewritten this repository's config, so git must not try to fetch."""
    return Git(tree, {"GIT_DIR": str(tree / ".git"), "GIT_ALLOW_PROTOCOL": "none"}, own_config=True)
