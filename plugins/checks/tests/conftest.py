import sys

import pytest


@pytest.fixture(params=["full", "workspace"])
def access(request, client, configure):
    """Jobs get each level by default. A machine with no sandbox skips the second."""
    if request.param == "workspace" and not client._engine.hooks.find_sandbox().name:
        (pytest.fail if request.config.getoption("--require-sandbox") else pytest.skip)(
            "no sandbox"
        )
    configure(defaultAccess=request.param)
    return request.param


@pytest.fixture
def put(folder):
    """Write a file in the work folder."""

    def put(name, text=""):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
        return folder / name

    return put


@pytest.fixture
def script(put):
    """A shell command that runs this Python code."""

    def script(code, name="check.py"):
        put(name, f"import os, sys, time\n{code}\n")
        return f'"{sys.executable}" -S -u {name}'

    return script
