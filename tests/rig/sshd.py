"""A real sshd on loopback, known to its client as the host `box`. Use it in scripts/sandbox."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from aicli_core.testing import eventually, processes_using


class Server:
    """It logs us in with a home of its own: a passwd file is mounted for it that says so."""

    def __init__(self, home: Path, variables: dict[str, str]) -> None:
        self.home = home
        for key in ("host", "user"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", f"{home}/{key}"]
            subprocess.run(keygen, check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (home / "passwd").write_text(f"me:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
        (home / ".profile").write_text(
            "echo Welcome\n" + "".join(f"export {name}='{it}'\n" for name, it in variables.items())
        )
        (home / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {home}/host\nPidFile none\n"
            f"AuthorizedKeysFile {home}/user.pub\nStrictModes no\nUsePAM no\n"
        )
        (home / "known").write_text(f"[127.0.0.1]:{self.port} {(home / 'host.pub').read_text()}")
        (home / "ssh_config").write_text(
            f"Host box\nHostName 127.0.0.1\nPort {self.port}\nUser me\nIdentityFile {home}/user\n"
            f"UserKnownHostsFile {home}/known\n"
        )
        # ssh finds its config through passwd, not HOME. So put this folder first on PATH.
        self.client_folder = home / "client"
        self.client_folder.mkdir()
        wrapper = f'#!/bin/sh\nexec {shutil.which("ssh")} -F {home}/ssh_config "$@"\n'
        (self.client_folder / "ssh").write_text(wrapper)
        (self.client_folder / "ssh").chmod(0o755)
        mounts = ["--dev-bind", "/", "/", "--ro-bind", f"{home}/passwd", "/etc/passwd"]
        sshd = ["/usr/sbin/sshd", "-D", "-f", f"{home}/sshd_config"]
        self._process = subprocess.Popen(["bwrap", *mounts, *sshd])
        eventually(self._is_listening)

    def _is_listening(self) -> bool:
        assert self._process.poll() is None, "sshd did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def processes(self) -> list[psutil.Process]:
        """The listener, and then the processes of its connections."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def close(self) -> None:
        for process in [*self.processes(), *processes_using(self.home / ".local/state/ai-cli")]:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
