"""What to type next."""

from collections.abc import Sequence


def way_back(pids: Sequence[int | str]) -> str:
    jobs = " ".join(map(str, pids))
    return f"For the result: ai-cli wait {jobs}\nTo watch:       ai-cli logs -f {jobs}"
