import shutil
import sys

import pytest

from aicli_core.testing import answer

BACKENDS = {"linux": ["bubblewrap", "landlock"], "darwin": ["seatbelt"]}.get(sys.platform, [])


@pytest.fixture(params=BACKENDS)
def backend(request, client, configure, monkeypatch):
    """Default settings, on each backend. A machine that lacks one skips its tests."""
    configure(defaultAccess=None)
    if request.param == "landlock":
        monkeypatch.setenv("AI_CLI_BWRAP", shutil.which("false"))
    report = client._engine.hooks.find_sandbox(refresh=True)
    if report.name != request.param:
        if request.config.getoption("--require-sandbox"):
            pytest.fail(f"{request.param} does not work: {report.advice}")
        pytest.skip(report.advice)
    return request.param


@pytest.fixture
def shell(backend, run):
    """Run a shell script as a job's agent. The result has its `output`."""

    def shell(script, **arguments):
        result = run(
            f"done = subprocess.run({script!r}, shell=True, stdout=-1, stderr=-2, text=True)\n"
            "tool('script', done.stdout, done.returncode); say('>' + done.stdout)",
            **arguments,
        )
        assert result["status"] == "completed", result
        return result | {"output": answer(result)[1:]}

    return shell


@pytest.fixture
def put():
    def put(path, text="decoy\n"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return put
