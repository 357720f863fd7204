import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest

from aicli_core.api import Client, Host
from aicli_core.testing import AI_CLI, processes_using

# A kind of pool whose worker is this machine, with another home. Files in `site` steer it.
KIND = """
import os, sys
from pathlib import Path
from aicli_core import api

class Nearby(api.Pool):
    is_permanent = True

    def __init__(self, site):
        self.site = site

    def acquire(self, key, timeout):
        (self.site / key).touch()

    def state(self, key):
        if (self.site / "offline").exists():
            raise ConnectionError("no network")
        for status in ("dead", "pending"):
            if (self.site / status).exists():
                return api.WorkerState(status, "as the test says")
        return api.WorkerState("ready", name="nearby")

    def command(self, key):
        return [sys.executable, "-S", str(self.site / "link.py")]

    def release(self, key):
        (self.site / key).unlink(missing_ok=True)

@api.hookimpl
def open_pool(settings):
    return Nearby(Path(settings["nearby"])) if "nearby" in settings else None
"""
LINK = """
import os, socket, sys, threading
site = os.path.dirname(__file__)
if os.path.exists(site + "/cut"):
    sys.exit("no route to host")
print("Welcome!", flush=True)
link = socket.create_connection(("127.0.0.1", int(open(site + "/port").read())))
def upload():
    with open(site + "/uploaded", "ab", buffering=0) as copy:
        while data := os.read(0, 65536):
            copy.write(data)
            link.sendall(data)
    os._exit(0)
threading.Thread(target=upload, daemon=True).start()
while data := link.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
os._exit(0)
"""


class Site:
    """Starts `ai-cli worker` for each connection, as sshd would."""

    def __init__(self, path):
        self.path, self.command, self._workers = path, [*AI_CLI, "worker"], []
        self.client = Client(Host(path / "state", path / "config"))
        self._listener = socket.create_server(("127.0.0.1", 0))
        (path / "port").write_text(str(self._listener.getsockname()[1]))
        (path / "link.py").write_text(LINK)
        self.env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {
            "HOME": str(path),
            "AI_CLI_STATE_DIR": str(path / "state"),
            "AI_CLI_CONFIG_DIR": str(path / "config"),
        }
        self._server = threading.Thread(target=self._serve)
        self._server.start()

    def _serve(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as link:
                    streams = {"stdin": link, "stdout": link}
                    self._workers.append(subprocess.Popen(self.command, env=self.env, **streams))

    def checkouts(self):
        return sorted(self.path.glob("state-worker/jobs/*/files/*"))

    def uploaded(self):
        return (self.path / "uploaded").read_bytes()

    def cut(self):
        (self.path / "cut").touch()
        for worker in self._workers:
            worker.kill()
            worker.wait()

    def mend(self):
        (self.path / "cut").unlink()

    def crash(self):
        self.cut()
        while left := processes_using(self.path / "state"):
            for process in left:
                with suppress(psutil.Error):
                    process.kill()

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._server.join()
        self.crash()


@pytest.fixture
def site(install, configure, tmp_path_factory):
    """The worker of the pool `near`. `site.configure` changes that pool's settings."""
    if sys.platform != "linux":
        pytest.skip("the stand-in for sshd is for Linux")
    install(KIND, "nearby")
    site = Site(tmp_path_factory.mktemp("site"))
    site.configure = lambda **more: configure(pools={"near": {"nearby": str(site.path)} | more})
    site.configure()
    yield site
    site.close()


@pytest.fixture
def git(folder):
    def git(*arguments, cwd=folder):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
        return subprocess.check_output(["git", *identity, *arguments], cwd=cwd, text=True)

    return git


@pytest.fixture
def repo(folder, git):
    """A repository with a commit, an uncommitted edit and an ignored file."""
    files = {"a.txt": "one\n", "gone.txt": "", ".gitignore": ".env\ngo\n", ".env": "PRIVATE=7"}
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "prose.py").write_text('say(launch["prompt"])')
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "First")
    (folder / "a.txt").write_text("one\nuncommitted\n")
    return folder
