"""How soon a message that steers an agent is on its stdin."""

import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.subject import milliseconds
from benchmarks.wide.bench import Bench, Rows

_READY = '{"type":"command_lifecycle","command_uuid":"","state":"started"}'
_ROUNDS = 7


def steer(bench: Bench, characters: int) -> Rows:
    os.mkfifo(heard := bench.folder / "heard")
    pid = bench.start(f"echo '{_READY}'; stdbuf -oL cut -c1 > {heard}")
    text = "x" * characters
    with heard.open("rb", buffering=0) as lines:

        def send_and_hear(send: Callable[[], object]) -> None:
            send()
            lines.readline()

        ways = bench.ways("send", f"send {pid} {text}", pid=pid, message=text)
        for way, send in ways.items():
            samples = []
            for _ in range(_ROUNDS):
                time.sleep(0.4)  # so that the supervisor is found asleep
                samples.append(milliseconds(partial(send_and_hear, send)))
            yield f"From `send` to the agent's stdin, {way} (ms)", median(samples)
