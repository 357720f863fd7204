"""A provider named `lab`, served by the scripted model."""

import json
import math

import pytest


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
