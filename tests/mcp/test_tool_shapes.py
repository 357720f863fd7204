"""The Node fork's eleven tools answer in its shapes, and optional ones can be taken away."""

import os
import re

import pytest

from aicli_core.api import Host
from aicli_core.testing import ai_cli
from aicli_core.testing.mcp_client import call, mcp_server
from tests.probed import use_probed_agents

CORE_TOOLS = {"run", "list_processes", "get_result", "wait", "peek", "kill_process"}
CORE_TOOLS |= {"cleanup_processes", "doctor", "models", "set_config", "send", "retry"}
RESULT = "pid agent status exitCode model session_id agentOutput"


def has(reply, keys):
    assert set(keys.split()) <= reply.keys()
    return reply


@pytest.mark.anyio
async def test_the_job_tools(folder):
    async with mcp_server() as server:
        job = {"workFolder": str(folder), "model": "standin"}
        started = await call(server, "run", prompt="say('hi')", **job)
        pid = has(started, "pid status agent message")["pid"]
        assert (started["status"], started["agent"]) == ("started", "standin")
        [result] = await call(server, "wait", pids=[pid], timeout=0)
        assert has(result, RESULT)["agentOutput"]["message"] == "hi"
        verbose = await call(server, "get_result", pid=pid, verbose=True)
        has(verbose, f"{RESULT} startTime workFolder prompt")
        peeked = await call(server, "peek", pids=[pid], peek_time_sec=1)
        [process] = has(peeked, "peek_started_at observed_duration_sec processes")["processes"]
        has(process, "pid agent status events truncated error")
        [row] = await call(server, "list_processes")
        assert has(row, "pid agent status")["status"] == "completed"
        endless = (await call(server, "run", prompt="time.sleep(300)", **job))["pid"]
        killed = await call(server, "kill_process", pid=endless)
        assert has(killed, "pid status message")["status"] == "terminated"
        cleaned = await call(server, "cleanup_processes")
        assert pid in has(cleaned, "removed removedPids message")["removedPids"]


@pytest.mark.anyio
async def test_the_information_tools(monkeypatch, home):
    binaries = {agent.id: agent.binary for agent in Host().agents.values() if agent.binary}
    for binary in binaries.values():
        monkeypatch.setenv(binary.overrides[0], str(home / "not-installed"))
    async with mcp_server() as server:
        doctor = await call(server, "doctor")
        models = await call(server, "models")
        changed = await call(server, "set_config", alias_model={"codex-ultra": "gpt-5.4"})
        usage = await call(server, "query_usage")

    has(doctor["checks"], "binaryAvailability pathResolution loginState termsAcceptance")
    for agent in binaries:
        has(doctor[agent], "configuredCommand resolvedPath available lookup error")
    assert "direct-api" not in doctor
    assert doctor["backends"]["direct-api"]["providers"] == []

    assert "sonnet" in models["claude"]
    assert {
        "name": "claude-ultra",
        "resolvesTo": "opus",
        "agent": "claude",
        "defaultReasoningEffort": "max",
        "source": "builtin",
    } in models["aliases"]
    backends = models["dynamicModelBackends"]
    has(backends["opencode"], "explicitPrefix explicitPattern discoveryCommand modelsAreDynamic")
    has(backends["direct-api"], "explicitPrefixes explicitPattern modelsAreDynamic")
    assert backends["direct-api"]["providersConfig"] == str(home / "config" / "providers.json")
    has(models["userConfig"], "path exists status builtinAliasReasoningEffort builtinAliasModel")
    assert changed.keys() == models.keys()
    assert changed["userConfig"]["aliasModel"] == {"codex-ultra": "gpt-5.4"}

    assert usage["ok"] is True
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", usage["capturedAt"])
    assert {entry["provider"] for entry in usage["providers"]} == {"claude", "codex", "agy"}
    for entry in usage["providers"]:
        assert has(entry, "transport status cache usage error")["status"] == "unavailable"
        has(entry["cache"], "hit ageSeconds ttlSeconds")


@pytest.mark.anyio
@pytest.mark.parametrize("removed", ["usage", "breaker"])
async def test_without_a_plugin_just_its_feature_is_gone(monkeypatch, folder, removed):
    use_probed_agents(monkeypatch, "reply(transport='cli')")
    others = os.environ["AI_CLI_DISABLE_PLUGINS"]
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", f"{others},{removed}")
    monkeypatch.delenv("AI_CLI_BREAKER_DISABLED")
    monkeypatch.setenv("AI_CLI_BREAKER_DUP_LIMIT", "1")
    monkeypatch.setenv("AI_CLI_BREAKER_WINDOW_SEC", "3600")
    async with mcp_server() as server:
        tools = {tool.name for tool in (await server.list_tools()).tools}
    run = ("run", "say('hi')", "--model", "standin", "--wait")
    first, second = ai_cli(*run, cwd=folder), ai_cli(*run, cwd=folder)

    assert first.json["status"] == "completed"
    assert second.returncode == (0 if removed == "breaker" else 1)
    assert tools == CORE_TOOLS | (set() if removed == "usage" else {"query_usage"})
    assert ai_cli("usage").returncode == (2 if removed == "usage" else 0)
