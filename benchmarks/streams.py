"""Claude-shaped output of any size, and a stand-in agent that prints it."""

import json
import random
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SESSION = "8f3a288e-1bc2-43bd-96d3-2f6ae278e777"
ANSWER = "All done."

# It does what the script `task` in its folder says: not every ai-cli passes on the prompt.
AGENT = "#!/bin/sh\nread -r prompt\n. ./task\n"


def _tools(rng: random.Random, turn: int) -> Iterator[Json]:
    """A coding session: a remark, a call, and a result of typically 5 KB and up to 200 KB."""
    call = f"toolu_{turn:012}"
    output = source_text(rng, min(int(rng.lognormvariate(8.5, 1.2)), 200_000))
    yield _assistant(turn, {"type": "text", "text": source_text(rng, rng.randint(40, 400))})
    command = {"command": f"sed -n 1,200p src/module_{turn}.py", "description": "Read a file"}
    yield _assistant(turn, {"type": "tool_use", "id": call, "name": "Bash", "input": command})
    block = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": False}
    message = {"role": "user", "content": [block]}
    yield {"type": "user", "message": message, "tool_use_result": {"stdout": output, "stderr": ""}}


def _prose(rng: random.Random, turn: int) -> Iterator[Json]:
    yield _assistant(turn, {"type": "text", "text": source_text(rng, rng.randint(1000, 8000))})


def _chatter(rng: random.Random, turn: int) -> Iterator[Json]:
    yield _assistant(turn, {"type": "text", "text": source_text(rng, rng.randint(20, 200))})


SHAPES: dict[str, Callable[[random.Random, int], Iterator[Json]]] = {
    "tools": _tools,
    "prose": _prose,
    "chatter": _chatter,
}


def write_stream(path: Path, shape: str, size: int) -> Path:
    rng = random.Random(size)
    with path.open("wb") as file:

        def write(record: Json) -> None:
            line = json.dumps(
                record | {"session_id": SESSION}, ensure_ascii=False, separators=(",", ":")
            )
            file.write(line.encode() + b"\n")

        write({"type": "system", "subtype": "init"})
        turn = 0
        while file.tell() < size:
            turn += 1
            for record in SHAPES[shape](rng, turn):
                write(record)
        write(_assistant(0, {"type": "text", "text": ANSWER}))
        write({"type": "result", "subtype": "success", "is_error": False, "result": ANSWER})
    return path


def _assistant(turn: int, block: Json) -> Json:
    usage = {"input_tokens": 60, "cache_read_input_tokens": 4000, "output_tokens": 1}
    message = {"id": f"msg_{turn:012}", "type": "message", "role": "assistant", "model": "m"}
    return {
        "type": "assistant",
        "message": message | {"content": [block], "usage": usage},
        "parent_tool_use_id": None,
        "uuid": SESSION,
        "timestamp": "2027-01-01T00:00:00.000Z",
    }


def source_text(rng: random.Random, length: int) -> str:
    start = rng.randrange(len(_corpus()) - length)
    return _corpus()[start : start + length]


@cache
def _corpus() -> str:
    """Real source code, with its quotes, line breaks and occasional non-ASCII."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text("utf-8", "replace") for file in files)
