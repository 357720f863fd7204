"""Real agents' git commands are seen, whatever their shells do to PATH and to git's settings."""

import pytest

from aicli_plugin_demo.scripted import say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_only_what_git_did_is_held_back(busy, model, ask, changes, contents, agent):
    before = contents(busy)
    commands = (
        "git stash -u && git stash pop && sed -i 's/4 mine/4 edited/' both staged-new",
        "git checkout -- unstaged && sed -i 's/^unstaged 0/edited/' unstaged",
        "git clean -f untracked && git diff HEAD -- staged | git apply -R && rm new-name",
    )
    model.on("Work", *map(shell, commands), say("Done."))
    result = ask("Work", model=agent, worktree=True)
    *_, held_back, removed = result["warnings"]
    assert held_back.endswith("in: assumed, staged, unstaged, untracked.")
    assert removed == "The changes undo all your uncommitted edits in: new-name."
    changes(result["pid"], "apply")
    edited = {n: before[n].replace(b"4 mine", b"4 edited") for n in ("both", "staged-new")}
    edited["unstaged"] = before["unstaged"].replace(b"unstaged 0", b"edited")
    del before["new-name"]
    assert contents(busy) == before | edited
