"""The only writes to the user's refs and index: the last steps of an apply with commits."""

from pathlib import Path

from aicli_core.api import Refused
from aicli_plugin_worktree.family import Committing
from aicli_plugin_worktree.snapshots.git import Git, listing


def move(root: Path, committing: Committing) -> None:
    """This fails if something else has moved the ref meanwhile. The outermost moves last."""
    for path, inner in committing.inner.items():
        move(root / path, inner)
    git, commit = Git(root), committing.commit
    subject = git.text("log", "-1", "--no-show-signature", "--format=%s", commit, "--")
    git.run("update-ref", "-m", f"commit: {subject}", committing.ref, commit, committing.old)


def move_back(root: Path, committing: Committing) -> None:
    """Take back a `move` that got no further than the submodules. Safe to repeat."""
    for path, inner in committing.inner.items():
        if not (root / path / ".git").exists():
            continue
        if (git := Git(root / path)).commit_id(inner.ref) == inner.commit:
            change = (inner.ref, inner.old) if inner.old else ("-d", inner.ref)
            git.run("update-ref", "-m", "commit: taken back", *change, inner.commit)
        move_back(root / path, inner)


def leads_to(root: Path, ref: str, commit: str) -> bool:
    git = Git(root)
    tip = git.commit_id(ref)
    return bool(tip and git.commit_id(commit)) and not git.text("rev-list", "-1", commit, f"^{tip}")


def update_index(root: Path, committing: Committing) -> None:
    """Entries keep flags such as skip-worktree, which hide the user's private edits."""
    for path, inner in committing.inner.items():
        if (root / path / ".git").exists():
            update_index(root / path, inner)
    git = Git(root)
    if not committing.index or git.commit_id("HEAD") != committing.commit:
        return  # or the user has gone on since
    removal = f"0 {'0' * len(committing.commit)}"
    entries = (f"{version or removal}\t{path}" for path, version in committing.index.items())
    tags = {entry[2:]: entry[0] for entry in git.fields("ls-files", "-v")}
    try:
        git.run("update-index", "-z", "--index-info", stdin=listing(entries))
        for flag, flagged in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
            kept = [p for p, new in committing.index.items() if new and tags.get(p, "H") in flagged]
            if kept:
                git.run("update-index", flag, "-z", "--stdin", stdin=listing(kept))
    except Refused as error:
        raise Refused(
            f"The commit {committing.commit[:12]} was made, but your index does not show it yet. "
            f"Fix this, and apply again: {error}"
        ) from None
