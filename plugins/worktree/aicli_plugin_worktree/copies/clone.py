"""The `.git` that an agent finds in its worktree.

It has the user's history, settings, hooks and staged changes, but its branches, index and stash
are its own. `git worktree add` would share the branches and the stash.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from aicli_plugin_worktree.copies.left_out import DIFFS_FOLDER
from aicli_plugin_worktree.snapshots.git import Git, Version, borrow_objects, listing
from aicli_plugin_worktree.snapshots.repository import Repository

FIRST_TIPS = "ai-cli-first-tips"  # the refs that a clone began with, and last its HEAD
OVERRIDES = """\
[core]
bare = false
sparseCheckout = false
fsmonitor = false
logAllRefUpdates = true
excludesFile = .git/info/ai-cli-exclude
[gc]
auto = 0
"""


def make_clone(source: Repository, tree: Path, head: str | None, index: Path | None) -> None:
    """`index` is a copy of the user's. Without one, nothing is staged, and flags are as now."""
    git, git_dir = Git(tree), tree / ".git"
    git.run("init", "--quiet", "--template=", f"--object-format={source.object_format}")
    git.run("config", "include.path", str(source.git_dir / "config"))
    if source.git.text("config", "--bool", "extensions.worktreeConfig", ok=(0, 1)) == "true":
        git.run("config", "--add", "include.path", str(source.checkout_git_dir / "config.worktree"))
    with (git_dir / "config").open("a", encoding="utf-8") as config:
        config.write(OVERRIDES)
    _anchor_remotes(source, git)
    borrow_objects(git_dir, source.git_dir)
    kinds = ("refs/heads", "refs/remotes", "refs/tags")
    refs = source.git.run("for-each-ref", "--format=%(objectname) %(refname)", *kinds)
    (git_dir / "packed-refs").write_bytes(refs)
    source.copy_ignore_rules(git_dir)
    # Not in `info/exclude`: some agents refuse to read what that or a `.gitignore` names.
    (git_dir / "info/ai-cli-exclude").write_text(f"{DIFFS_FOLDER}\n", "utf-8")
    for name in ("shallow", "info/attributes"):
        if (source.git_dir / name).is_file():
            shutil.copyfile(source.git_dir / name, git_dir / name)
    branch = source.git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
    git.run("symbolic-ref", "HEAD", branch or "refs/heads/ai-cli")
    if head:
        git.run("update-ref", "HEAD", head)
    if index and index.exists():
        shutil.copyfile(index, git_dir / "index")
    else:
        git.run("read-tree", head or "--empty")
        _copy_flags(source, git)
    (git_dir / FIRST_TIPS).write_bytes(refs + f"{head or ''}\n".encode())


def _copy_flags(source: Repository, git: Git) -> None:
    """These keep a private edit, such as a password, out of `git commit -a`."""
    tracked = set(git.fields("ls-files"))
    tags = {entry[2:]: entry[0] for entry in source.git.fields("ls-files", "-v")}
    for flag, flagged in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
        paths = (path for path, tag in tags.items() if tag in flagged and path in tracked)
        git.run("update-index", flag, "-z", "--stdin", stdin=listing(paths))


def redirect_links(source: Repository, tree: Path, files: Mapping[str, Version]) -> bool:
    """Make links that lead into the user's folder lead into the worktree. True if there are any."""
    redirected = []
    for path in (path for path, version in files.items() if version.startswith("120000")):
        link = tree / path
        if not (link.is_symlink() and link.readlink().is_absolute()):
            continue
        target = Path(os.path.realpath(link))
        if target.is_relative_to(source.root):
            inside = os.path.relpath(tree / target.relative_to(source.root), link.parent)
            link.unlink()
            link.symlink_to(inside, target.is_dir())
            redirected.append(path)
    if redirected:  # so that git neither commits the new link nor restores the old one
        git = Git(tree)
        tracked = set(git.fields("ls-files")).intersection(redirected)
        git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=listing(tracked))
    return bool(redirected)


def _anchor_remotes(source: Repository, git: Git) -> None:
    """A remote at a relative path means that path from the user's folder."""
    options = ("--get-regexp", r"^remote\..*\.(push)?url$", r"^\.\.?/")
    for setting in source.git.fields("config", *options, ok=(0, 1)):
        url = setting.partition("\n")[2]
        git.run("config", "--add", f"url.{source.root.as_posix()}/{url}.insteadOf", url)


def copy_hooks(source: Repository, tree: Path) -> set[str]:
    """Make the user's hooks run in the clone. Returns their paths, if they are in the checkout.

    They are copied, so that a hook that the agent installs is not installed for the user too.
    """
    # The last value is ours, which keeps hooks from running for our own commands.
    *chosen, _ = source.git.fields("config", "--path", "--get-all", "core.hooksPath")
    if not chosen:
        _copy_missing(source, source.git_dir / "hooks", tree, tree / ".git/hooks")
        return set()
    folder = Path(os.path.normpath(source.root / chosen[-1]))
    is_outside = os.path.isabs(chosen[-1]) or not folder.is_relative_to(source.root)
    Git(tree).run("config", "core.hooksPath", str(folder) if is_outside else chosen[-1])
    if is_outside or folder == source.root:
        return set()
    # Tools such as husky keep their hooks in the checkout, in files that git ignores.
    hooks = _copy_missing(source, folder, tree, tree / folder.relative_to(source.root))
    return {file.relative_to(tree).as_posix() for file in hooks}


def _copy_missing(source: Repository, original: Path, tree: Path, copy: Path) -> list[Path]:
    """Returns every file's path in the worktree. A link into the project leads into that too."""
    if original.is_dir() and not original.is_symlink():
        files = (file for file in original.iterdir() if file.suffix != ".sample")
        return [new for f in files for new in _copy_missing(source, f, tree, copy / f.name)]
    if not os.access(original, os.R_OK):
        return []
    if os.path.lexists(copy):
        return [copy]
    copy.parent.mkdir(parents=True, exist_ok=True)
    if original.is_symlink():
        target = original.resolve()
        if target.is_relative_to(source.root):
            in_tree = tree / target.relative_to(source.root)
            target = in_tree if in_tree.exists() else target
        copy.symlink_to(target, target.is_dir())
    else:
        shutil.copy(original, copy)
    return [copy]
