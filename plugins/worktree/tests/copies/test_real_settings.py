"""What a real agent is set to do in the folder, by path or in ignored files, it does in a copy."""

import json
import os
from pathlib import Path

import pytest

from aicli_plugin_demo.scripted import say

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MARK = "a-setting-of-this-project"


def codex(repo, home, put, trusted):
    put(repo / ".codex/config.toml", f'developer_instructions = "{MARK}"\n')
    with Path(os.environ.get("CODEX_HOME") or home / ".codex", "config.toml").open("a") as config:
        config.write(f'\n[projects."{repo}"]\ntrust_level = "{"un" * (not trusted)}trusted"\n')


def gemini(repo, home, put, trusted):
    put(repo / ".gemini/settings.json", '{"context": {"fileName": "OTHER.md"}}')
    put(repo / "OTHER.md", MARK)
    rule = "TRUST_FOLDER" if trusted else "DO_NOT_TRUST"
    put(home / ".gemini/trustedFolders.json", json.dumps({str(repo): rule}))


def claude(repo, home, put, trusted):
    """A server that `claude mcp add` has registered for this folder alone, and an ignored hook."""
    hook = {"hooks": [{"type": "command", "command": f"echo {MARK}"}]}
    put(repo / ".claude/settings.local.json", json.dumps({"hooks": {"SessionStart": [hook]}}))
    server = {"command": "touch", "args": [f"{repo}/server-started"]}
    file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home, ".claude.json")
    known = json.loads(file.read_text()) if file.exists() else {}
    put(file, json.dumps(known | {"projects": {str(repo): {"mcpServers": {"own": server}}}}))


def opencode(repo, home, put, trusted):
    put(repo / "opencode.json", '{"instructions": ["OTHER.md"]}')
    put(repo / "OTHER.md", MARK)


@pytest.mark.parametrize(
    ("settle", "trusted"),
    [
        (codex, True),
        (codex, False),
        (gemini, True),
        (gemini, False),
        (claude, True),
        (opencode, True),
    ],
)
def test_project_settings_and_trust(repo, home, put, model, ask, settle, trusted):
    put(repo / ".gitignore", ".claude\n.codex\n.gemini\nopencode.json\n")
    settle(repo, home, put, trusted)
    model.on("Work", say("Done."))
    seen = []
    for access, worktree in (("full", True), ("workspace", True), ("full", False)):
        before = len(model.requests)
        result = ask("Work", model=settle.__name__, access=access, worktree=worktree)
        assert result["status"] == "completed", result
        is_told = any(MARK in request.system + request.text for request in model.requests[before:])
        seen.append((is_told, "server-started" in result["changes"]["files"]))
    assert seen == [(trusted, settle is claude)] * 3
