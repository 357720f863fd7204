"""A snapshot of the folder as it would be with another commit checked out, and nothing pending."""

from pathlib import Path
from typing import NamedTuple

from aicli_core.api import Refused, one_line
from aicli_plugin_worktree.snapshots.git import Version
from aicli_plugin_worktree.snapshots.repository import Repository
from aicli_plugin_worktree.snapshots.store import Snapshots


class Committed(NamedTuple):
    """A commit's files, with those of its submodules."""

    unchanged: list[str]  # those that are the same in the folder
    versions: dict[str, Version]  # the others
    inner: dict[str, tuple[Repository, str]]  # each submodule, with its commit
    empty: list[str]  # the submodules whose commit is not there


def commit_of(repository: Repository, ref: str) -> str:
    is_name = ref.strip() and not ref.startswith(("-", "^")) and ref.isprintable()
    if commit := is_name and repository.git.commit_id(ref):
        return commit
    raise Refused(
        f"base {one_line(ref)!r} is no commit in {repository.root}. "
        "Give a branch, a tag or a commit's id, and fetch it first if need be."
    )


def committed(repository: Repository, commit: str, snapshots: Snapshots) -> Committed:
    git, found = repository.git, Committed([], {}, {}, [])
    differing = set(git.fields("diff-index", "--name-only", "--ignore-submodules", commit, "--"))
    differing.update(entry[2:] for entry in git.fields("ls-files", "-v") if entry[0] != "H")
    others = set()
    for path, version in git.tree_versions(commit).items():
        if version.startswith("160000"):
            _add_submodule(found, repository, f"{path}/", version.split()[-1], snapshots)
        elif path in differing:
            others.add(path)
        else:
            found.unchanged.append(path)
    if others:
        found.versions.update(checked_out(repository, commit, others, snapshots))
    return found


def _add_submodule(
    found: Committed, repository: Repository, path: str, commit: str, snapshots: Snapshots
) -> None:
    try:
        its = committed(inner := repository.inner(path), commit, snapshots)
    except Refused:
        found.empty.append(path)
        return
    found.unchanged.extend(path + name for name in its.unchanged)
    found.versions.update({path + name: version for name, version in its.versions.items()})
    found.inner.update({path: (inner, commit)} | {path + n: it for n, it in its.inner.items()})
    found.empty.extend(path + name for name in its.empty)


def checked_out(
    repository: Repository,
    source: str | Path,
    paths: set[str],
    snapshots: Snapshots,
    objects: Path | None = None,
) -> dict[str, Version]:
    """`paths` as git would check them out from a commit or an index. See `Repository.export`."""
    with snapshots.scratch() as scratch:
        repository.export(source, paths, scratch / "files", objects)
        (view := snapshots.view(scratch / "files", scratch / "index")).capture(paths)
        return view.versions()
