"""`ai-cli logs`: transcripts from their start, interleaved, and followed to their end."""

import heapq
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from operator import itemgetter
from pathlib import Path

import click

from aicli_core.cli.commands import complete
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Job
from aicli_core.model.text import one_line, plain
from aicli_core.plugin.host import Host
from aicli_core.service.client import Client
from aicli_core.service.transcript import Transcriber, TranscriptLine

_REFRESH_SEC = 0.1
_BLOCK_BYTES = 64 * 1024
_MOST_OF_A_BATCH = 200  # each has a file open while they are merged
_COLOURS = {"tool": "cyan", "warning": "yellow", "error": "red"}
_DIM = ("output", "note")


class _Transcript:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._offset = 0
        self._transcriber = Transcriber()
        self._closed = False

    def new_passages(self, job: Job, last_time: bool) -> Iterator[TranscriptLine]:
        for event, offset in self._host.events(job, self._offset):
            self._offset = offset
            yield from self._transcriber.add_passages(event)
        if job.ended or last_time:
            yield from self._transcriber.flush()
        if job.ended and not self._closed:
            self._closed = True
            if job.error:
                cause = one_line(plain(job.error.message), 500)
                yield TranscriptLine(job.ended, "error", f"failed ({job.error.kind}): {cause}")
            else:
                yield TranscriptLine(job.ended, "note", "completed")


@click.command(epilog="\b\nExample:\n  ai-cli logs -f 5000001 review")
@click.argument(
    "jobs", nargs=-1, required=True, metavar="JOB...", shell_complete=partial(complete, "jobs")
)
@click.option("-f", "--follow", is_flag=True, help="Go on until the jobs end.")
@click.option("--raw", is_flag=True, help="The agent's own stdout and stderr instead.")
def logs(jobs: Sequence[str], follow: bool, raw: bool) -> None:
    """Print jobs' transcripts from the start."""
    client = Client()
    found = {job.pid: job for ref in jobs for job in _jobs_of(client, ref)}
    show = (_raw_printer if raw else _transcript_printer)(
        client.host, _labels(list(found.values()))
    )
    while True:
        current = client.host.jobs(found)
        show(current, not follow)
        sys.stdout.flush()
        if not follow or all(job.ended for job in current):
            return
        client.await_jobs(list(found), _REFRESH_SEC)


def _jobs_of(client: Client, ref: str) -> list[Job]:
    if (batch := client.find_batch(ref)) is None:
        return [client.find(ref)]
    if len(pids := client.host.batch_pids(batch.pid)) > _MOST_OF_A_BATCH:
        raise Refused(
            f"Batch {ref} has {len(pids):,} jobs, and logs shows up to {_MOST_OF_A_BATCH}. "
            "Give pids from `ai-cli ps --status running`, or use `ai-cli top`."
        )
    return client.host.jobs(pids)


def _labels(jobs: list[Job]) -> dict[int, str]:
    if len(jobs) == 1:
        return {jobs[0].pid: ""}
    names = [one_line(job.request.name or str(job.pid), 20) for job in jobs]
    if len(set(names)) < len(names):
        names = [str(job.pid) for job in jobs]
    width = max(map(len, names))
    colours = cycle(["green", "magenta", "blue", "yellow", "cyan"])
    return {
        job.pid: _styled(f"{name:{width}} | ", colour)
        for job, name, colour in zip(jobs, names, colours, strict=False)
    }


def _transcript_printer(host: Host, labels: dict[int, str]) -> Callable[[list[Job], bool], None]:
    transcripts = {pid: _Transcript(host) for pid in labels}
    forms = {kind: _styled("{}", _COLOURS.get(kind), kind in _DIM) for kind in (*_COLOURS, *_DIM)}

    def labelled(job: Job, last_time: bool) -> Iterator[tuple[float, bytes]]:
        label = labels[job.pid].encode()
        for passage in transcripts[job.pid].new_passages(job, last_time):
            form = forms.get(passage.kind)
            text = form.format(passage.text) if form else passage.text
            yield passage.at, _with_label(label, f"{text}\n".encode())

    def show(jobs: list[Job], last_time: bool) -> None:
        merged = heapq.merge(*(labelled(job, last_time) for job in jobs), key=itemgetter(0))
        sys.stdout.buffer.writelines(map(itemgetter(1), merged))

    return show


def _raw_printer(host: Host, labels: dict[int, str]) -> Callable[[list[Job], bool], None]:
    offsets: dict[Path, int] = {}

    def show(jobs: list[Job], last_time: bool) -> None:
        for job in jobs:
            files, label = host.files(job.pid), labels[job.pid].encode()
            for path, stream in ((files.stdout, sys.stdout), (files.stderr, sys.stderr)):
                on_terminal = stream.isatty()
                for lines in _new_lines(path, offsets, whole=last_time or job.ended is not None):
                    safe = plain(lines.decode(errors="replace")).encode() if on_terminal else lines
                    stream.buffer.write(_with_label(label, safe))
                stream.flush()

    return show


def _new_lines(path: Path, offsets: dict[Path, int], whole: bool) -> Iterator[bytes]:
    """Many at a time. An unfinished last one waits, unless the `whole` file is wanted now."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        while True:
            offset = file.seek(offsets.get(path, 0))
            block = file.read(_BLOCK_BYTES) + file.readline()
            if not (lines := block if whole else block[: block.rfind(b"\n") + 1]):
                return
            offsets[path] = offset + len(lines)
            yield lines


def _with_label(label: bytes, lines: bytes) -> bytes:
    if not label:
        return lines
    return label + lines.removesuffix(b"\n").replace(b"\n", b"\n" + label) + b"\n"


def _styled(text: str, colour: str | None, dim: bool = False) -> str:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return click.style(text, fg=colour, dim=dim or None) if coloured else text
