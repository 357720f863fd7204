"""The product, installed outside the checkout in each way that the docs give."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MANIFESTS = [ROOT / "aicli_core/pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml")]
PLUGINS = {manifest.parent.name for manifest in MANIFESTS[1:]}
UV = str(Path(sys.executable).with_name("uv"))
ENVIRONMENT = dict(os.environ)  # the installers need the user's index settings and caches

packaging = pytest.mark.packaging


def test_first_party_versions_are_equal_local_and_pinned():
    """No index accepts a local version, so no stranger's package can satisfy these pins."""
    root = tomllib.loads((ROOT / "pyproject.toml").read_text())
    version = root["project"]["version"]
    assert version.endswith("+src")
    projects = [tomllib.loads(manifest.read_text())["project"] for manifest in MANIFESTS]
    assert {project["name"] for project in projects} == set(root["tool"]["uv"]["sources"])
    assert {project["version"] for project in projects} == {version}
    for project in projects[1:]:
        ours = [name for name in project["dependencies"] if name.startswith("aicli")]
        assert f"aicli-core=={version}" in ours
        assert all(name.endswith(f"=={version}") for name in ours)


def test_the_core_names_no_agent():
    agents = {"claude", "codex", "gemini", "opencode", "antigravity", "forge", "pi", "direct-api"}
    agents |= {"copilot", "qwen", "grok", "vibe"}
    for source in (ROOT / "aicli_core").rglob("*.py"):
        text = source.read_text("utf-8").lower().replace("mcp_claude_debug", "")
        words = set("".join(c if c.isalnum() or c == "-" else " " for c in text).split())
        assert not words & agents, source


def sh(*command, **env):
    pins = str(ROOT / "constraints.txt")
    env = ENVIRONMENT | {"PIP_CONSTRAINT": pins, "UV_CONSTRAINT": pins} | env
    subprocess.run(list(map(str, command)), env=env, check=True)


@pytest.fixture
def source(tmp_path):
    """A copy of the checkout, to be deleted once the product is installed."""
    clutter = shutil.ignore_patterns(".*", "__pycache__", "dist", "uv.lock")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=clutter)


@pytest.fixture
def programs(tmp_path):
    sh(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv/bin"


@pytest.fixture
def check(source, folder, monkeypatch):
    """Run a job on the installed product, with a recording standing in for Claude Code."""
    claude = folder / "claude"
    claude.write_text(f"#!/bin/sh\ncat '{ROOT}/plugins/claude/tests/streams/answer.stdout'\n")
    claude.chmod(0o700)
    monkeypatch.setenv("CLAUDE_CLI_NAME", str(claude))
    monkeypatch.delenv("PYTHONPATH")

    def check(programs, plugins):
        shutil.rmtree(source, ignore_errors=True)

        def ai_cli(*arguments):
            return json.loads(
                subprocess.check_output([programs / "ai-cli", *arguments], cwd=folder)
            )

        assert {row["name"]: row["status"] for row in ai_cli("plugins")} == dict.fromkeys(
            plugins, "loaded"
        )
        assert ai_cli("run", "--wait", "hello")["agentOutput"]["message"] == "hello world"
        subprocess.run([programs / "ai-cli-mcp"], stdin=subprocess.DEVNULL, check=True)
        assert (b"\n  usage " in subprocess.check_output([programs / "ai-cli"])) == (
            "usage" in plugins
        )

    return check


@packaging
@pytest.mark.timeout(900)
def test_pip_installs_everything_and_can_drop_a_plugin(source, programs, check):
    sh(programs / "pip", "install", "-q", source)
    check(programs, PLUGINS)
    sh(programs / "pip", "uninstall", "-qy", "aicli-plugin-usage", "aicli-plugin-breaker")
    check(programs, PLUGINS - {"usage", "breaker"})


@packaging
@pytest.mark.timeout(900)
def test_the_core_works_with_one_plugin(source, programs, check):
    sh(programs / "pip", "install", "-q", source / "aicli_core", source / "plugins/claude")
    check(programs, {"claude"})


@packaging
@pytest.mark.timeout(900)
def test_uv_installs_the_tool_from_git(source, tmp_path, check):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "All")):
        sh("git", "-C", source, *step)
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    sh(UV, "tool", "install", "-q", "--python", sys.executable, f"git+{source.as_uri()}", **places)
    check(tmp_path / "bin", PLUGINS)


@packaging
@pytest.mark.timeout(900)
def test_built_wheels_install(source, programs, tmp_path, check):
    wheels = tmp_path / "wheels"
    sh(UV, "build", "-q", "--all-packages", "--directory", source, "--out-dir", wheels)
    shutil.rmtree(source)
    sh(programs / "pip", "install", "-q", "--find-links", wheels, *wheels.glob("aicli_mcp-*.whl"))
    check(programs, PLUGINS)
