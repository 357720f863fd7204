"""What `protect` and `repairedFiles` add to a job, in a large folder."""

from functools import partial

from benchmarks.streams import write_stream
from benchmarks.subject import milliseconds
from benchmarks.wide.bench import Bench, Rows
from benchmarks.wide.repository import make_files

_FAILS_ONCE = "test -e seen && rm seen || ! touch seen"


def job(bench: Bench, files: int) -> Rows:
    make_files(bench.folder, files)
    make_files(bench.folder / "node_modules", files)
    script = f"cat {write_stream(bench.folder / 'stream', 'tools', 0)}"

    def run(**arguments: object) -> None:
        bench.finish(bench.start(script, **arguments))

    cases: dict[str, dict[str, object]] = {
        "`verify` alone": {"verify": "true"},
        "and `protect` on 50 files": {"verify": "true", "protect": ["src/1/"]},
        "and `protect` on all": {"verify": "true", "protect": ["src/"]},
        "`verify` and one repair": {"verify": _FAILS_ONCE},
    }
    run()
    for title, arguments in cases.items():
        yield f"Whole job: {title} (ms)", milliseconds(partial(run, **arguments))
