"""A pytest plugin: each test gets a scratch home and job list, and leaves no process behind."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import pytest

from aicli_core.api import Client, Result
from aicli_core.testing.driving import processes_using
from aicli_core.testing.installing import install_plugin, install_standin

_USERS_SETTINGS = ("AI_CLI_", "XDG_", "GIT_", "MCP_", "NVM_")


@pytest.fixture(scope="session")
def _standin_site(tmp_path_factory: pytest.TempPathFactory) -> Path:
    site = tmp_path_factory.mktemp("standin")
    install_standin(site)
    return site


@pytest.fixture(autouse=True)
def home(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch, _standin_site: Path
) -> Iterator[Path]:
    """The scratch HOME, which holds `state` and `config`.

    The circuit breaker is off, and the default access is `full`, which needs no sandbox.
    """
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(_USERS_SETTINGS) or name.endswith(("_CLI_NAME", "_API_KEY")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # every job starts a Python
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("AI_CLI_STATE_DIR", str(home / "state"))
    monkeypatch.setenv("AI_CLI_CONFIG_DIR", str(home / "config"))
    monkeypatch.setenv("AI_CLI_BREAKER_DISABLED", "true")
    _add_to_path(monkeypatch, _standin_site)
    _write_config(home)
    yield home
    while (home / "state" / "jobs").exists() and (left := processes_using(home / "state")):
        for process in left:
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """An empty work folder."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def client(home: Path) -> Client:
    """A client of the test's own job list."""
    return Client()


@pytest.fixture
def start(client: Client, folder: Path) -> Callable[..., int]:
    """`start(script, **arguments of run)` starts a stand-in job in `folder`, and gives its pid."""

    def start(script: str, **arguments: Any) -> int:
        defaults: dict[str, Any] = {"work_folder": folder, "model": "standin"}
        return client.run(script, **defaults | arguments)["pid"]

    return start


@pytest.fixture
def run(client: Client, start: Callable[..., int]) -> Callable[..., Result]:
    """Like `start`, but it waits for the job and gives its result."""

    def run(script: str, **arguments: Any) -> Result:
        return client.wait([start(script, **arguments)], timeout=math.inf)[0]

    return run


@pytest.fixture
def configure(home: Path) -> Callable[..., None]:
    """`configure(maxConcurrent=1)` writes config.json."""
    return partial(_write_config, home)


def _write_config(home: Path, **settings: object) -> None:
    (home / "config").mkdir(exist_ok=True)
    text = json.dumps({"defaultAccess": "full"} | settings)
    (home / "config" / "config.json").write_text(text, "utf-8")


@pytest.fixture
def install(home: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., Path]]:
    """`install(source, name)` adds a plugin for this test. Call it before the first job."""
    names = []

    def install(source: str, name: str = "extra") -> Path:
        metadata = install_plugin(home / "site", name, source)
        _add_to_path(monkeypatch, home / "site")
        names.append(name)
        return metadata

    yield install
    for name in names:
        sys.modules.pop(f"aicli_{name}", None)


def _add_to_path(monkeypatch: pytest.MonkeyPatch, site: Path) -> None:
    """For this process, and for the supervisors and commands that it starts."""
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
