import shutil
import sys

import pytest

from aicli_core.testing import answer

# How the copy is given, and the sandbox that it is given in.
SANDBOXES = {
    "linux": {"mounted": "bubblewrap", "cloned in a sandbox": "landlock"},
    "darwin": {"cloned in a sandbox": "seatbelt"},
}.get(sys.platform, {})


@pytest.fixture
def choose(client, configure, monkeypatch):
    def choose(way):
        if way in SANDBOXES:
            configure(defaultAccess="workspace")
            if SANDBOXES[way] == "landlock":
                monkeypatch.setenv("AI_CLI_BWRAP", shutil.which("false"))
            if (sandbox := client.host.sandbox()).name != SANDBOXES[way]:
                pytest.skip(sandbox.advice)
            if way == "mounted" and not sandbox.can_mount:
                pytest.skip("Overlays do not work here.")
        return way

    return choose


@pytest.fixture(params=["cloned", *SANDBOXES])
def way(request, choose):
    return choose(request.param)


@pytest.fixture(params=list(SANDBOXES))
def sandboxed(request, choose):
    return choose(request.param)


@pytest.fixture
def output(work):
    """Run a shell script that has to succeed. The result has its `output`."""

    def output(script, **arguments):
        call = f"subprocess.check_output({'set -e; ' + script!r}, shell=True, text=True)"
        result = work(f"say('>' + {call})", **arguments)
        return result | {"output": answer(result)[1:]}

    return output


@pytest.fixture
def put():
    def put(path, text="", mode=0o644):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    return put
