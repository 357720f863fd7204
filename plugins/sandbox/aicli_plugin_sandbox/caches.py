"""Caches for package managers and compilers, which last between a project's sandboxed jobs."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host, Job, project_of
from aicli_plugin_sandbox.folders import digest, remove, top

CACHE_LIFETIME_SEC = 30 * 86400

# Each tool's variable, and its folder among the caches. pip, uv and most others use the first.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "PIPX_HOME": "pipx",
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


def cache_of(job: Job, host: Host) -> Path:
    """One for each project and level: what a job leaves there is run by the next."""
    project = project_of(job.request.folder)
    cache = top(host) / "caches" / f"{digest(project)}-{job.request.access}"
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


def variables(cache: Path) -> dict[str, str]:
    names = {name: str(cache / folder) for name, folder in _CACHES.items()}
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    real = Path(os.environ.get("XDG_CACHE_HOME") or default).expanduser()
    for name, folder in _INSTALLED.items():
        if name not in os.environ and (real / folder).is_dir():
            names[name] = str(real / folder)
    maven = f"{os.environ.get('MAVEN_OPTS', '')} -Dmaven.repo.local={cache / 'maven'}"
    # A hard link would let a later job change the project's packages through the cache.
    return names | {"UV_LINK_MODE": "copy", "MAVEN_OPTS": maven.strip()}


def remove_unused(host: Host) -> None:
    for cache in (top(host) / "caches").glob("*"):
        with suppress(OSError):
            if time.time() - cache.stat().st_mtime > CACHE_LIFETIME_SEC:
                remove(cache)
