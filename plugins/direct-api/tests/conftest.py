"""A provider named `lab`, served by the scripted model."""

import io
import json
import math
from types import SimpleNamespace

import pytest

from aicli_core.api import Host, Launch
from aicli_plugin_demo.scripted import ScriptedModel
from aicli_plugin_direct_api.__main__ import main
from aicli_plugin_direct_api.command import build_command


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def key():
    return "sk-made-up-0123456789abcdef"


@pytest.fixture
def providers(home, model, key):
    """Write providers.json: `lab` with these settings, and any `others`."""

    def write(others=None, **settings):
        lab = {"base_url": f"{model.url}/v1", "api_key": key, "retry": {"initial_delay_ms": 1}}
        path = home / "config" / "providers.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"providers": {"lab": lab | settings, **(others or {})}}))
        return path

    return write


@pytest.fixture
def ask(client, folder, providers):
    """Run a job to its end, and give its verbose result."""
    providers()

    def ask(prompt="go", **arguments):
        pid = client.run(prompt, **{"work_folder": folder, "model": "lab-m"} | arguments)["pid"]
        return client.wait([pid], timeout=math.inf, verbose=True)[0]

    return ask


@pytest.fixture
def sessions(home):
    (folder := home / "state" / "api-sessions").mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture
def agent(providers, home, folder, monkeypatch, capsys):
    """Run the agent in this process, which is quicker than a job."""
    providers()

    def run(prompt="go", model="lab-m", **fields):
        places = {"program": (), "workdir": str(folder), "job_dir": home}
        command = build_command(Launch(prompt=prompt, model=model, **places, **fields), Host())
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(command.stdin.encode())))
            for name, value in command.env.items():
                patch.delenv(name) if value is None else patch.setenv(name, value)
            main()
        lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]

        def of(kind):
            return [line for line in lines if line["type"] == kind]

        text = "".join(message["text"] for message in of("Message"))
        assert not of("crash")
        return SimpleNamespace(
            of=of,
            text=text,
            error=lines[-1].get("error"),
            warnings="\n".join(notice["text"] for notice in of("Notice")),
            details={key: value for line in of("Details") for key, value in line["values"].items()},
            session=next((started["id"] for started in of("SessionStarted")), None),
        )

    return run
