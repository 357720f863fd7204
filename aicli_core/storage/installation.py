"""One installation's folders, and what is stored in them."""

import os
from pathlib import Path

from aicli_core.storage.job_files import JobFiles
from aicli_core.storage.queue_index import QueueIndex
from aicli_core.storage.store import Store
from aicli_core.system import folders

Folder = str | os.PathLike[str] | None


class Installation:
    """Safe to share between threads. Nothing is opened or made until it is used."""

    def __init__(self, state_dir: Folder, config_dir: Folder) -> None:
        chosen = folders.chosen_folder(state_dir, folders.STATE_VARIABLE)
        self.state_dir = chosen or folders.default_state_dir()
        self.chosen_config_dir = folders.chosen_folder(config_dir, folders.CONFIG_VARIABLE)
        self.jobs_dir = self.state_dir / "jobs"
        self.store = Store(self.state_dir / "jobs.db")
        self.queue = QueueIndex(self.store)

    def config_file(self, name: str) -> Path:
        if self.chosen_config_dir:
            return self.chosen_config_dir / name
        return folders.default_config_file(name)

    def files(self, pid: int) -> JobFiles:
        return JobFiles(self.jobs_dir / str(pid))
