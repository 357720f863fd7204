"""python -m benchmarks.wide [--only TEXT]"""

from collections.abc import Callable

import click

from benchmarks.wide import checks, crowds, direct_api, in_place, logs, messages, stored, worktrees
from benchmarks.wide.bench import Bench, Rows, scratch_bench

Scenario = Callable[[Bench, int], Rows]

SCENARIOS: dict[str, tuple[Scenario, int, int]] = {
    "Stored jobs": (stored.jobs, 1_000, 10_000),
    "Running jobs": (crowds.running, 10, 100),
    "Queued jobs, behind 16 others": (crowds.queued, 1_000, 10_000),
    "Batch, items": (crowds.batch, 1_000, 10_000),
    "Message, characters": (messages.steer, 1_000, 10_000),
    "Log of tool calls, in MB": (logs.tool_calls, 100, 1_000),
    "Log of one answer's deltas, in MB": (logs.deltas, 100, 1_000),
    "Paged answer, in MB": (logs.paged_answer, 6, 60),
    "In-place job, files": (in_place.job, 5_000, 50_000),
    "Worktree job, files": (worktrees.job, 5_000, 50_000),
    "Checked job, files, and as many in node_modules": (checks.job, 5_000, 50_000),
    "direct-api search, files": (direct_api.search, 5_000, 50_000),
    "direct-api session, tool calls": (direct_api.session, 20, 199),
}


def measure(scenario: Scenario, size: int) -> dict[str, float]:
    with scratch_bench() as bench:
        return dict(scenario(bench, size))


@click.command()
@click.option("--only", default="", help="Only the groups whose title has this text.")
def main(only: str) -> None:
    """Time every feature at its usual size and at ten times that."""
    print("| Work | Usual | Ten times |\n|---|--:|--:|")
    for title, (scenario, *sizes) in SCENARIOS.items():
        if only.lower() in title.lower():
            usual, large = (measure(scenario, size) for size in sizes)
            print(f"| **{title}** | **{sizes[0]:,}** | **{sizes[1]:,}** |")
            for work in usual:
                print(f"| {work} | {usual[work]:,.1f} | {large[work]:,.1f} |", flush=True)


main()
