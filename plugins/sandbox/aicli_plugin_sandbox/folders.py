"""The plugin's own folders: a job's temp folders, and each project's caches."""

import os
import shutil
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host, Job, project_of

CACHE_LIFETIME_SEC = 30 * 86400

# Each tool's variable, and its folder among the caches. pip, uv and most others use the first.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "pypoetry",
    "PRE_COMMIT_HOME": "pre-commit",
    "npm_config_cache": "npm",
    "NPM_CONFIG_CACHE": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "CARGO_HOME": "cargo",
    "CCACHE_DIR": "ccache",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
}
# What the user has installed in their own cache folder stays in use, read-only.
_INSTALLED = {
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
    "POETRY_VIRTUALENVS_PATH": "pypoetry/virtualenvs",
}
# These tools keep settings beside their caches: the variable, its default, and the files.
_SETTINGS = (
    ("CARGO_HOME", "~/.cargo", ("config.toml", "config", "bin")),
    ("GRADLE_USER_HOME", "~/.gradle", ("gradle.properties", "init.gradle", "init.d")),
)


def top(host: Host) -> Path:
    """On macOS the state folder's path has a space, which many build tools cannot take."""
    if sys.platform == "darwin":
        return Path.home().resolve() / f"Library/Caches/ai-cli/{_digest(host.state_dir)}"
    return host.state_dir.resolve() / "sandbox"


def of_job(job: Job, host: Host) -> Path:
    """Removed when the job ends."""
    return top(host) / "jobs" / str(job.pid)


def new_temp(job: Job, host: Host) -> Path:
    """Each command gets its own, so that no mount is made through a link that another has left."""
    (folder := of_job(job, host)).mkdir(mode=0o700, parents=True, exist_ok=True)
    (temp := folder / os.urandom(3).hex()).mkdir(mode=0o700)
    return temp


def cache_of(job: Job, host: Host) -> Path:
    """One for each project and level: what a job leaves there is run by the next."""
    project = project_of(job.request.folder)
    cache = top(host) / "caches" / f"{_digest(project)}-{job.request.access}"
    with suppress(FileExistsError):  # once a job has been there, nothing in it can be trusted
        cache.mkdir(mode=0o700, parents=True)
        for variable, default, names in _SETTINGS:
            real = Path(os.environ.get(variable) or default).expanduser()
            (own := cache / _CACHES[variable]).mkdir()
            for name in names:
                if name == names[0] or (real / name).exists():
                    (own / name).symlink_to(real / name)
    os.utime(cache)
    return cache


def cache_variables(cache: Path) -> dict[str, str]:
    variables = {name: str(cache / folder) for name, folder in _CACHES.items()}
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    real = Path(os.environ.get("XDG_CACHE_HOME") or default).expanduser()
    for name, folder in _INSTALLED.items():
        if name not in os.environ and (real / folder).is_dir():
            variables[name] = str(real / folder)
    maven = f"{os.environ.get('MAVEN_OPTS', '')} -Dmaven.repo.local={cache / 'maven'}"
    # A hard link would let a later job change the project's packages through the cache.
    return variables | {"UV_LINK_MODE": "copy", "MAVEN_OPTS": maven.strip()}


def remove_unused_caches(host: Host) -> None:
    for cache in (top(host) / "caches").glob("*"):
        with suppress(OSError):
            if time.time() - cache.stat().st_mtime > CACHE_LIFETIME_SEC:
                remove(cache)


def remove(folder: Path) -> None:
    """Tools such as Go leave folders that are read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _digest(path: Path) -> str:
    return uuid.uuid5(uuid.NAMESPACE_URL, ascii(str(path))).hex[:16]
