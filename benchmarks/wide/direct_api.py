"""The API agent, against a scripted model that answers at once."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from statistics import median

from aicli_core.api import ToolEnded
from aicli_plugin_demo.scripted import Reply, Request, ScriptedModel, call, say
from benchmarks.streams import source_text
from benchmarks.wide.bench import Bench, Rows, typical
from benchmarks.wide.repository import make_repository

_SEARCHES = {
    "`glob`, many match": call("glob", {"pattern": "src/**/*.{py,ts}"}),
    "`glob`, none match": call("glob", {"pattern": "**/*_test.go"}),
    "`grep`, many match": call("grep", {"pattern": r"def \w+\(self"}),
    "`grep`, none match": call("grep", {"pattern": "NowhereToBeFound"}),
    "`grep`, ignoring case": call("grep", {"pattern": "(?i)nowhere_?found|missing name"}),
    "`grep`, from a character class": call("grep", {"pattern": r"\w+Nowhere\("}),
    "`list_dir`": call("list_dir", {"path": "src"}),
}


def search(bench: Bench, files: int) -> Rows:
    make_repository(bench.folder, files)
    with _model(bench, list(_SEARCHES.values())) as asked_at:
        pid = _ask(bench)
    [job] = bench.client.host.jobs([pid])
    ended = [event for event, _ in bench.client.host.events(job) if isinstance(event, ToolEnded)]
    assert all(event.status == "success" for event in ended), ended
    for title, (before, after) in zip(_SEARCHES, pairwise(asked_at), strict=True):
        yield f"{title} (ms)", (after - before) * 1000


def session(bench: Bench, calls: int) -> Rows:
    (bench.folder / "file.py").write_text(source_text(random.Random(calls), 9000), "utf-8")
    with _model(bench, [call("read_file", {"path": "file.py"})] * calls) as asked_at:
        pid = _ask(bench)
        steps = [(after - before) * 1000 for before, after in pairwise(asked_at)]
        yield "A step, among the first ten (ms)", median(steps[:10])
        yield "A step, among the last ten (ms)", median(steps[-10:])
        session_id = bench.client.get_result(pid)["session_id"]
        yield "A follow-up, whole job (ms)", typical(partial(_ask, bench, session_id=session_id))


def _ask(bench: Bench, **arguments: object) -> int:
    bench.finish(pid := bench.start("", model="lab-model", **arguments))
    return pid


@contextmanager
def _model(bench: Bench, replies: list[Reply]) -> Iterator[list[float]]:
    """A provider named `lab` that gives these replies in turn. Yields the requests' times."""
    asked_at: list[float] = []
    remaining = iter(replies)

    def script(request: Request) -> Reply:
        asked_at.append(time.perf_counter())
        return next(remaining, say("Done."))

    with ScriptedModel(script) as model:
        lab = {"base_url": f"{model.url}/v1", "api_key": "made-up-" * 4, "max_tool_loops": 200}
        path = bench.client.host.config_file("providers.json")
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"providers": {"lab": lab}}))
        yield asked_at
