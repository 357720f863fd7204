"""The variables and files that a job must not see."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from aicli_core.api import Command, is_secret
from aicli_plugin_sandbox import mixed_files
from aicli_plugin_sandbox.settings import Settings, split

if sys.platform != "win32":
    import pwd

_IN_HOME = (
    *(".ssh", ".gnupg", ".pki", ".netrc", ".git-credentials", ".git-credential-cache"),
    *(".aws", ".azure", ".oci", ".fly", ".kube", ".docker", ".vault-token"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json"),
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".m2/settings-security.xml", ".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    *(".env", ".pgpass", ".my.cnf", ".s3cfg", ".boto", ".Xauthority"),
    *(".bash_history", ".zsh_history", ".local/share/fish/fish_history", ".local/share/atuin"),
    *(".python_history", ".node_repl_history", ".psql_history", ".mysql_history"),
    *(".password-store", ".1password", ".local/share/keyrings", ".local/share/kwalletd"),
    *(".mozilla", "snap/firefox", "Library/Cookies", "Library/Application Support/Firefox"),
    "Library/Application Support/Google/Chrome",
)
_IN_CONFIG = (
    *("gh", "glab-cli", "hub", "github-copilot", "git/credentials", "gcloud", "doctl", "rclone"),
    *("op", "sops", "containers/auth.json", "google-chrome", "chromium", "BraveSoftware"),
)
_NAMED_BY = (
    *("GNUPGHOME", "NETRC", "KUBECONFIG", "DOCKER_CONFIG", "GH_CONFIG_DIR", "CLOUDSDK_CONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR", "GOOGLE_APPLICATION_CREDENTIALS"),
)
# These lead to services that act with the user's rights.
_HANDLES = (
    *("SSH_AUTH_SOCK", "GPG_AGENT_INFO", "KRB5CCNAME", "XAUTHORITY", "TMUX"),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
)


class Secrets:
    """For one command, given what it needs and what the user lets through."""

    def __init__(self, command: Command, settings: Settings) -> None:
        allowed, self._denied = split(settings.variables)
        self._allowed = [*command.needs.variables, *allowed]
        self.variables = sorted(
            name
            for name, value in os.environ.items()
            if name not in command.env and self._withholds(name, value)
        )

    def _withholds(self, name: str, value: str) -> bool:
        if _matches(name, self._denied):
            return True
        return (name in _HANDLES or is_secret(name, value)) and not _matches(name, self._allowed)

    def paths(self) -> Iterator[str]:
        """With what the links in them lead to, as a key may be kept among the user's dotfiles."""
        for path in filter(os.path.exists, self._usual_paths()):
            yield path
            with suppress(OSError), os.scandir(path) as entries:
                yield from (it.path for it in entries if it.is_symlink() and it.is_file())

    def _usual_paths(self) -> Iterator[str]:
        for home in _homes():
            yield from (os.path.join(home, name) for name in _IN_HOME)
            yield from (os.path.join(home, ".config", name) for name in _IN_CONFIG)
        if os.path.isabs(config := os.environ.get("XDG_CONFIG_HOME", "")):
            yield from (os.path.join(config, name) for name in _IN_CONFIG)
        for name in _NAMED_BY:
            yield from filter(os.path.isabs, os.environ.get(name, "").split(os.pathsep))
        values = (os.environ[name] for name in self.variables)
        yield from (value for value in values if os.path.isabs(value) and os.path.isfile(value))

    def mixed_files(self) -> Iterator[tuple[str, bytes]]:
        """The files that have secrets among other settings, each with its text less those."""
        return mixed_files.without_secrets(
            lambda name, value: name not in _HANDLES and self._withholds(name, value)
        )


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _homes() -> set[str]:
    """ssh, for one, goes by the account's home even if HOME names another."""
    homes = {str(Path.home())}
    if sys.platform != "win32":
        with suppress(KeyError):
            homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    return homes
