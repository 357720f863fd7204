"""Find what matters in the output of a command that failed."""

import re

from aicli_core.api import one_line

EXCERPT_CHARS = 12_000

# Lines that name a cause, the most telling kind first. A tool's closing line, such as make's
# "Error 1", says only that something before it went wrong.
_CAUSES = (
    r"FAILED \S+::|ERROR \S+(::\S+)? - ",  # pytest's summary
    r"(FAIL|ERROR): \S+ \(",  # unittest
    r"test .* \.\.\. FAILED$|--- FAIL: ",  # cargo and go
    r"not ok \d+(?!.*# (TODO|SKIP))|[✖✕×] |● (?!Console$)",  # TAP, node, vitest and jest
    r"\S+[:(]\d+\S*( -)? (fatal )?error\b|error\[\w+\]: |\S+:\d+:\d+: (?!warning|note)",  # builds
    r"(E +)?[\w.]*(Error|Exception)( \[\w+\])?: ",
    r"npm (error|ERR!) (?!code |$)|(?i:(fatal|error|panic):) ",
    r".*(?i:\b(not found|no such file|denied|read-only file|undefined reference)\b)",
    r"(?!g?make\S*: \*\*\* \[).*(?i:\b(error|fail|failed|failure)\b)",
)


def explain(command: str, exit_code: int, output: str) -> str:
    """An error message that starts with the cause."""
    start = _start_of_cause(output)
    cause = one_line(output[start:].partition("\n")[0], 300)
    return f"{cause}\n`{one_line(command)}` exited with code {exit_code}.".lstrip()


def excerpt(output: str) -> str:
    """Of a long output, what surrounds the cause, and the end."""
    if len(output) <= EXCERPT_CHARS:
        return output
    half = EXCERPT_CHARS // 2
    start = min(max(_start_of_cause(output) - half // 4, 0), len(output) - EXCERPT_CHARS)
    before = f"[{start} characters cut]\n" if start else ""
    skipped = len(output) - EXCERPT_CHARS - start
    between = f"\n[{skipped} characters cut]\n" if skipped else ""
    return before + output[start : start + half] + between + output[-half:]


def _start_of_cause(output: str) -> int:
    """Where the first of the most telling lines starts, or else the last line."""
    better = [re.compile(pattern) for pattern in _CAUSES]
    best, last = None, 0
    for line in re.finditer(r"\S.*", output):
        last, text = line.start(), line[0][:300].rstrip()
        for rank, pattern in enumerate(better):
            if pattern.match(text):
                best, better = last, better[:rank]
                break
    return last if best is None else best
