"""The rig as pytest fixtures."""

import pytest

from aicli_core.api import Probe
from aicli_plugin_demo.scripted import ScriptedModel
from tests.rig import clis
from tests.rig.dialects import DIALECTS


@pytest.fixture
def model():
    """A running scripted model that speaks every dialect."""
    with ScriptedModel(dialects=DIALECTS) as server:
        yield server


@pytest.fixture
def real_env(home, model):
    """The whole environment in which the real CLIs talk to `model`."""
    return clis.configure(home, model)


@pytest.fixture
def default_access(home):
    """Take away the config in which the usual fixtures ask for `full`."""
    (home / "config/config.json").unlink()


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    """Each of Linux's sandboxes in turn."""
    if request.param == "landlock":
        monkeypatch.setenv("AI_CLI_BWRAP", "/bin/false")
    return request.param


@pytest.fixture
def no_sandbox(monkeypatch):
    """Leave the levels below `full` to each agent's own mechanism."""
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "sandbox")


@pytest.fixture
def ask(client, folder, real_env, monkeypatch):
    """Run a job on a real CLI and give its verbose result, or with `wait=False` its pid."""
    for name, value in real_env.items():
        monkeypatch.setenv(name, value)

    def ask(prompt, wait=True, **arguments):
        pid = client.run(prompt, **{"work_folder": folder} | arguments)["pid"]
        return client.wait([pid], timeout=0, verbose=True)[0] if wait else pid

    return ask


@pytest.fixture
def inquire(ask, client):
    """Call `check_agent` or `query_usage` on a real CLI, past every cache."""

    def inquire(agent, hook, **arguments):
        probe = Probe(client.host.agents[agent], timeout=90)
        return client.host.call_agent(agent, hook, probe=probe, **arguments)

    return inquire
