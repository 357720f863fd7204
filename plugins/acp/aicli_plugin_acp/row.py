"""What has to be known of an ACP agent before it starts. It tells the rest in its handshake."""

import os
from typing import Literal

from msgspec import Struct

from aicli_core.api import IMAGE_TYPES, Agent, Binary

Steering = Literal["drain", "interject"]


class Row(Struct, frozen=True, kw_only=True):
    """In a flag, `{}` stands for the value. What has no flag or variable is set over ACP."""

    binary: Binary | None
    arguments: tuple[str, ...] = ()
    last_arguments: tuple[str, ...] = ()  # a subcommand that has to follow every flag
    oldest: tuple[int, ...] = ()  # the first version that can be relied on
    login: str = ""  # how to log in
    problem: str = ""  # why its entry in the config cannot be used

    models: tuple[str, ...] = ()
    efforts: tuple[str, ...] = ("minimal", "low", "medium", "high", "xhigh", "max")
    model_flag: str = ""
    model_variable: str = ""
    dir_flag: str = ""
    system_prompt_flag: str = ""

    steering: Steering | None = None
    running_usage: Literal["none", "tokens", "cost"] = "none"
    forks: bool = False
    resumes_elsewhere: bool = False

    # What it needs in a sandbox. The config files and folders are in its first state folder.
    state: tuple[str, ...] = ()
    state_variable: str = ""  # moves that folder
    config_files: dict[str, str | None] = {}  # each with a neutral text
    config_folders: tuple[str, ...] = ()
    routine: tuple[str, ...] = ()  # patterns for what it writes in those folders by itself
    secrets: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # its other variables
    key_file: str = "config.toml"
    key_setting: str = ""  # in that file, names the variable that holds a provider's key
    sandbox_off: dict[str, str] = {}  # variables that turn off its own, as sandboxes do not nest

    def state_folders(self) -> tuple[str, ...]:
        """Full paths that end with a separator."""
        moved = self.state_variable and os.environ.get(self.state_variable)
        folders = (moved, *self.state[1:]) if moved else self.state
        return tuple(os.path.abspath(os.path.expanduser(it)) + os.sep for it in folders)

    def describe(self, name: str) -> Agent:
        # None has `read-only`: each runs some tools without asking, so no answer can enforce it.
        return Agent(
            id=name,
            binary=self.binary,
            models=self.models,
            efforts=self.efforts,
            private=self.state_folders(),
            forks="on_request" if self.forks else "never",
            resumes_elsewhere=self.resumes_elsewhere,
            system_prompt=bool(self.system_prompt_flag),
            steers=self.steering is not None,
            media_types=IMAGE_TYPES,
            running_usage=self.running_usage,
            takes_dirs=True,
            takes_args=True,
        )
