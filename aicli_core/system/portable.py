"""Facts about processes through psutil, for every system that has no quicker way."""


def start_time(pid: int) -> str | None:
    """When the process started, or None if it has ended."""
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.2f}"
    except psutil.NoSuchProcess:
        return None


def ancestors_variable(name: str) -> str | None:
    """The value that the nearest ancestor with this environment variable was started with."""
    import psutil

    try:
        ancestors = psutil.Process().parents()
    except psutil.Error:
        return None
    for ancestor in ancestors:
        try:
            if value := ancestor.environ().get(name):
                return value
        except (psutil.Error, OSError):
            continue
    return None


def adopt_orphans() -> None:
    """Only Linux can. Elsewhere orphans are found by the mark in their environment."""
