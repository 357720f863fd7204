"""A git repository of any size, with real source code in its files."""

import random
import subprocess
from pathlib import Path

from benchmarks.streams import source_text


def git(folder: Path, *arguments: str) -> None:
    settings = ("-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, *arguments], cwd=folder, check=True, capture_output=True)


def make_files(folder: Path, files: int) -> None:
    """Files of about 2 KB, as `src/N/M.py`."""
    rng = random.Random(files)
    for number in range(files):
        file = folder / f"src/{number // 50}/{number % 50}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source_text(rng, rng.randint(200, 4000)), "utf-8")


def make_repository(folder: Path, files: int) -> None:
    """Those files, packed as in a clone."""
    make_files(folder, files)
    git(folder, "init")
    git(folder, "-c", "core.bigFileThreshold=1", "add", ".")  # straight into one pack
    git(folder, "commit", "-m", "Files")
