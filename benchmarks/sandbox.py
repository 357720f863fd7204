"""What the sandbox adds to a job, from `run` to `wait` returning, over MCP.

python -m benchmarks.sandbox
"""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.compare import whole_job
from benchmarks.streams import write_stream
from benchmarks.subject import OURS, Subject, medians_in_turns

ROUNDS = 40
SIDES = {
    "none": ("full", {}),
    "bubblewrap": ("workspace", {}),
    "landlock": ("workspace", {"AI_CLI_BWRAP": shutil.which("false") or ""}),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        script = f"cat {write_stream(Path(name, 'small'), 'tools', 20_000)}"
        samplers = []
        for side, (access, variables) in SIDES.items():
            subject = Subject(OURS, Path(name, side))
            subject.env |= variables
            subject.configure(defaultAccess=access)
            assert access == "full" or subject.cli("doctor")["sandbox"]["name"] == side
            samplers.append(stack.enter_context(whole_job(script, subject)))
        medians = medians_in_turns(samplers, ROUNDS)
    print("| Sandbox | Small job (ms) | Added |\n|---|--:|--:|")
    for side, median in zip(SIDES, medians, strict=True):
        print(f"| {side} | {median:.1f} | {median - medians[0]:.1f} |")


if __name__ == "__main__":
    main()
