"""A provider named `lab`, served by the scripted model."""

import io
import json
import math
import queue
from types import SimpleNamespace

import pytest

from aicli_core.api import Host, Launch, UserMessage
from aicli_plugin_demo.scripted import ScriptedModel
from aicli_plugin_direct_api.__main__ import main
from aicli_plugin_direct_api.command import build_command, send_message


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


class Stdin(io.BytesIO):
    """After its first lines it gives those that are sent, until it is sent None."""

    def __init__(self, text):
        super().__init__(text.encode())
        self.more = queue.Queue()

    def __iter__(self):
        for line in iter(self.more.get, None):
            yield line
            self.more.task_done()


def line_for(text, attachments=(), is_prompt=False):
    [write] = send_message(UserMessage(text[:40], text, attachments, is_prompt), {})
    return f"{write.line}\n"


@pytest.fixture
def agent(providers, home, folder, monkeypatch, capsys):
    """Run the agent in this process, which is quicker than a job.

    A script may call `agent.send(text)`, which returns once the agent has the message.
    """
    providers()

    def send(text):
        run.stdin.more.put(line_for(text))
        run.stdin.more.join()

    def run(prompt="go", model="lab-m", attachments=(), **fields):
        places = {"program": (), "workdir": str(folder), "job_dir": home}
        command = build_command(Launch(prompt=prompt, model=model, **places, **fields), Host())
        run.stdin = stdin = Stdin(command.stdin + line_for(prompt, attachments, is_prompt=True))
        with monkeypatch.context() as patch:
            patch.setattr("aicli_plugin_direct_api.__main__.own_stdin", lambda: stdin)
            for name, value in command.env.items():
                patch.delenv(name) if value is None else patch.setenv(name, value)
            main()
        stdin.more.put(None)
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

    run.send = send
    return run
