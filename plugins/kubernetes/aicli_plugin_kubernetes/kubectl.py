"""Run the user's own `kubectl`, so that their cloud login and proxy work as they are."""

import re
import subprocess
from typing import Any, NamedTuple

import msgspec

from aicli_core.api import Refused, find_program, kill_tree, one_line
from aicli_plugin_kubernetes.settings import Settings

_TIMEOUT_SEC = 25
_LASTING = re.compile(
    r"\((Forbidden|BadRequest|NotFound|Invalid)\)|is invalid|denied the request|must be logged in"
    r"|context .*(not found|does not exist)|loading config file|no such file"
)


class Failed(ConnectionError):
    @property
    def is_lasting(self) -> bool:
        """Asking again would not help."""
        return bool(_LASTING.search(str(self)))


class _Unexplained(Failed):
    pass


class Output(NamedTuple):
    data: bytes
    warnings: list[str]


class Kubectl:
    def __init__(self, settings: Settings) -> None:
        self._place = [f"--context={settings.context}", f"--namespace={settings.namespace}"]
        if settings.kubeconfig:
            self._place.append(f"--kubeconfig={settings.kubeconfig}")

    def argv(self, *arguments: str) -> list[str]:
        return [_program(), *self._place, *arguments]

    def run(self, *arguments: str, stdin: bytes = b"") -> Output:
        return _run(self.argv(*arguments), stdin)

    def items(self, kinds: str, selector: str) -> list[dict[str, Any]]:
        listing = self.run("get", kinds, selector, "--output=json").data
        try:
            return msgspec.json.decode(listing, type=_Listing).items
        except msgspec.DecodeError as error:
            raise Failed(f"kubectl's answer cannot be read: {error}") from None

    def may(self, right: str) -> bool:
        try:
            self.run("auth", "can-i", "--quiet", *right.split())
        except _Unexplained:  # which is how it says no
            return False
        return True


class _Listing(msgspec.Struct):
    items: list[dict[str, Any]]


def as_json(manifest: bytes) -> bytes:
    """YAML or JSON as kubectl itself reads it: an empty patch, made without any cluster."""
    patch = ("patch", "--local", "--filename=-", "--type=merge", "--patch={}", "--output=json")
    return _run([_program(), *patch], manifest).data


def _program() -> str:
    if program := find_program("kubectl"):
        return program
    raise Refused("A Kubernetes pool needs `kubectl`. Install it, or put it on the PATH.")


def _run(argv: list[str], stdin: bytes) -> Output:
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True) as it:
        try:
            data, errors = it.communicate(stdin, _TIMEOUT_SEC)
        except subprocess.TimeoutExpired:
            raise Failed(f"kubectl gave no answer in {_TIMEOUT_SEC} s") from None
        finally:
            if it.returncode is None:
                kill_tree(it)  # with its login helper, which may wait for a browser
    # Less its log lines, such as `E0104 12:00:00 ...`, which repeat the error.
    lines = re.sub(r"(?m)^[IWE]\d{4} .*\n", "", errors.decode(errors="replace")).splitlines()
    if it.returncode:
        said = one_line(" ".join(lines), 1000).removeprefix("error: ").rstrip(".?")
        raise Failed(said) if said else _Unexplained(f"kubectl exited with code {it.returncode}")
    return Output(data, [one_line(line, 1000) for line in lines if line.startswith("Warning:")])
