"""Tell an agent's own edits from what its git commands did to the user's work.

The user's work lies in layers: commits that another branch lacks, then staged edits, then unstaged
edits and untracked files. `stash`, `reset`, `checkout` and `clean` peel layers off, which looks
just like an edit that undoes them. So for each such file we find the version that the agent
edited, and count only the difference from that. In doubt, the user's work stays.
"""

import re
from collections import Counter
from collections.abc import Container, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from aicli_plugin_worktree.snapshots import ABSENT, Snapshots, Version

MAX_COMPARED_BYTES = 4_000_000


class OwnWork(NamedTuple):
    result: str  # the start, plus the agent's own edits
    held_back: tuple[str, ...]  # files in which the user's work was put back
    disputed: dict[str, Version]  # files where it could not be, and the version that was edited


def own_work(
    snapshots: Snapshots,
    floors: Sequence[str],
    layers: Sequence[str],
    edits: tuple[str, str],
    untouched: Container[str],
) -> OwnWork:
    """Find the agent's share of the `edits` between two snapshots.

    `layers` are snapshots that lead up to the user's folder. Beneath them is one of the `floors`:
    what other commits have. Git is known not to have rewritten the `untouched` files.
    """
    start, end = edits
    if len({*floors, *layers}) == 1:
        return OwnWork(end, (), {})
    files = _Files(snapshots, floors, layers, edits)
    suspects = {
        path: files.edited_version(path)
        for path in files.histories
        if not files.is_plainly_own(path, path in untouched)
    }
    result, disputed = end, {}
    while suspects:
        merged, conflicts = snapshots.merge(snapshots.overlay(start, suspects), start, end)
        if not conflicts:
            result = merged
            break
        clashes = {path for path in suspects if {path, files.moves.get(path)} & set(conflicts)}
        for path in clashes or list(suspects):
            version = suspects.pop(path)
            if not (clashes and (path in untouched or files.keeps_every_layer(path))):
                disputed[path] = version
    return OwnWork(result, tuple(snapshots.changed(end, result)), disputed)


class _Files:
    """The changed files that hold some of the user's work."""

    def __init__(
        self,
        snapshots: Snapshots,
        floors: Sequence[str],
        layers: Sequence[str],
        edits: tuple[str, str],
    ) -> None:
        self.snapshots = snapshots
        self.edits = snapshots.versions(*edits)
        self.word_pairs = cache(self._word_pairs)
        below = {name: snapshots.versions(name, layers[-1]) for name in {*floors, *layers}}
        tops = {path: top for layer in below.values() for path, (_, top) in layer.items()}
        self.histories: dict[str, list[Version]] = {}  # from the floor's up to the user's own
        for path in tops.keys() & self.edits:
            has = {
                name: below[name][path][0] if path in below[name] else tops[path] for name in below
            }
            floor = self._nearest(self.edits[path][1], [has[name] for name in floors])
            self.histories[path] = [floor, *(has[name] for name in layers)]
        is_any_gone = any(self.edits[path][1] == ABSENT for path in self.histories)
        self.moves = self._moves(*edits) if is_any_gone else {}

    @cached_property
    def empty_id(self) -> str:
        return self.snapshots.git.text("hash-object", "--stdin")

    def _nearest(self, final: Version, versions: list[Version]) -> Version:
        def distance(version: Version) -> int:
            ours, theirs = self.word_pairs(final), self.word_pairs(version)
            return (ours - theirs).total() + (theirs - ours).total()

        if final in versions:
            return final
        return min(versions, key=distance) if len(set(versions)) > 1 else versions[0]

    def _moves(self, start: str, end: str) -> dict[str, str]:
        """Leaves out a file that git brought back, and an empty one that is only like another."""
        moves = self.snapshots.moves(start, end)
        moves = {old: new for old, new in moves.items() if new not in self.histories}
        empty = {old for old in moves if self.edits[old][0].endswith(self.empty_id)}
        left = {PurePosixPath(old).parent for old in moves.keys() - empty}
        return {o: n for o, n in moves.items() if o not in empty or PurePosixPath(o).parent in left}

    def final(self, path: str) -> Version:
        return self.edits[self.moves.get(path, path)][1]

    def is_plainly_own(self, path: str, is_untouched: bool) -> bool:
        final, history = self.final(path), self.histories[path]
        if final == history[-1] or len(set(history)) == 1:
            return True
        return is_untouched and (final == ABSENT or self.keeps_every_layer(path))

    def edited_version(self, path: str) -> Version:
        """Guess which version the agent edited: the one before the first layer that it lacks."""
        final, history = self.final(path), self.histories[path]
        if final in history:
            return final
        lost = (old for old, new in pairwise(history) if not self._keeps(final, old, new))
        return next(lost, history[0])

    def keeps_every_layer(self, path: str) -> bool:
        final, history = self.final(path), self.histories[path]
        if final == ABSENT or final in history:
            return False
        return all(self._keeps(final, old, new) for old, new in pairwise(history))

    def _keeps(self, final: Version, old: Version, new: Version) -> bool:
        """Whether `final` has most of what was added from `old` to `new`, or else removed."""
        if old == new or (old == ABSENT and new.endswith(self.empty_id)):
            return True
        before, after, now = map(self.word_pairs, (old, new, final))
        if added := after - before:
            return 2 * (added & (now - before)).total() > added.total()
        removed = before - after
        return 2 * (removed & (before - now)).total() > removed.total()

    def _word_pairs(self, version: Version) -> Counter[tuple[bytes, bytes]]:
        """Neighbouring words within each line: they survive a small edit, and seldom coincide."""
        lines = self.snapshots.read(version, MAX_COMPARED_BYTES).splitlines()
        words = (re.findall(rb"[\w\x80-\xff]+", line) for line in lines)
        return Counter(pair for line in words for pair in pairwise([b"", *line]))
