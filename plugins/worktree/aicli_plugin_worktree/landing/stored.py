"""Put files in the form in which `git add` would store them, after line endings and filters."""

from collections.abc import Collection

from aicli_plugin_worktree.snapshots.git import ABSENT, Version, listing, object_stores
from aicli_plugin_worktree.snapshots.repository import Repository
from aicli_plugin_worktree.snapshots.store import Snapshots


def as_stored(
    snapshots: Snapshots, repository: Repository, parent: str, snapshot: str, paths: Collection[str]
) -> dict[str, Version]:
    """These files of a snapshot, were they added to the tree `parent`."""
    found = dict.fromkeys(paths, ABSENT)
    if not (present := found.keys() & snapshots.git.tree_versions(snapshot).keys()):
        return found
    with snapshots.scratch() as scratch:
        (folder := scratch / "files").mkdir()
        snapshots.view(folder, scratch / "export").export(snapshot, present)
        git = repository.git.with_env(
            GIT_INDEX_FILE=scratch / "index",
            GIT_OBJECT_DIRECTORY=snapshots.git_dir / "objects",
            GIT_ALTERNATE_OBJECT_DIRECTORIES=object_stores(repository.git_dir / "objects"),
        )
        git.run("read-tree", "--no-sparse-checkout", parent)
        # A filter may be a script of the project's, so it has to run in the project's folder.
        named = git.text("check-attr", "-z", "--stdin", "filter", stdin=listing(present))
        filters = dict(zip(named.split("\0")[::3], named.split("\0")[2::3], strict=False))
        filtered = {p for p in present if filters[p] not in ("unspecified", "unset")}
        filtered = {path for path in filtered if not (folder / path).is_symlink()}
        add = ("update-index", "--add", "--replace", "-z", "--stdin")
        git.with_env(GIT_DIR=repository.dirs.own, GIT_WORK_TREE=folder).run(
            "-C", str(folder), *add, stdin=listing(present - filtered)
        )
        entries = (entry.split("\t", 1) for entry in git.fields("ls-files", "--stage"))
        found |= {path: details[:-2] for details, path in entries if path in present}
        for path in filtered:
            blob = git.text("hash-object", "-w", f"--path={path}", "--", str(folder / path))
            mode = "100755" if (folder / path).stat().st_mode & 0o100 else "100644"
            found[path] = f"{mode} {blob}"
    return found
