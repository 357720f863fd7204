#!/usr/bin/env python3
"""Record what the real CLIs print against the scripted model, as fixtures for their parsers.

Usage: scripts/record_streams.py [AGENT...]

Writes plugins/AGENT/tests/streams/SCENARIO.{stdout,stderr,exit}.
"""

import importlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent.parent
AGENTS = ("claude", "codex", "gemini", "opencode")
TWO_WAY = ("claude", "codex")
UNKNOWN_UUID = "00000000-0000-4000-8000-000000000000"


def record(agent: str) -> dict[str, str]:
    """Run every scenario, and return the fixtures by file name. Runs inside the sandbox."""
    # The sandbox provides these; the Python that starts it need not.
    from aicli_plugin_demo.scripted import ScriptedModel, cut_short, fail, say, shell, write
    from tests.rig import clis, direct
    from tests.rig.dialects import DIALECTS

    home = Path.home() / "user"
    project = home / "project"
    project.mkdir(parents=True)
    scenarios = {
        "answer": [say("hello world")],
        "resume": [say("hello again")],
        "shell": [say("Running it.") + shell("echo hi; echo oops >&2; exit 3"), say("It failed.")],
        "write": [write(project / "note.txt", "hello\n"), say("Wrote it.")],
        "http_401": [fail(401)],
        # opencode cannot be told not to retry, but it does obey this header.
        "http_429": [fail(429, headers={"retry-after-ms": "1"})],
        "http_500": [fail(500, headers={"retry-after-ms": "1"})],
        "cut_short": [cut_short("hello")],
        "unknown_session": [say("hello world")],
    }
    if agent == "opencode":
        del scenarios["cut_short"]  # it would ask again without end
    sessions = {"unknown_session": "ses_unknown" if agent == "opencode" else UNKNOWN_UUID}
    files = {}
    with ScriptedModel(dialects=DIALECTS) as model:
        env = clis.configure(home, model)
        for name, steps in scenarios.items():
            model.on("", *steps)
            run = converse if agent in TWO_WAY else direct.run
            done = run(agent, f"Scenario: {name}", project, env, sessions.get(name))
            print(f"{agent} {name}: exit {done.returncode}", file=sys.stderr)
            if name == "answer":
                sessions["resume"] = session_id(agent, done.stdout)
            files[f"{name}.stdout"] = neutral(done.stdout)
            files[f"{name}.stderr"] = neutral(done.stderr)
            files[f"{name}.exit"] = f"{done.returncode}\n"
    return files


def converse(
    agent: str, prompt: str, cwd: Path, env: dict[str, str], session: str | None
) -> subprocess.CompletedProcess[str]:
    """Run a two-way CLI, and write to it what its plugin would."""
    from aicli_core.api import EndInput, UserMessage, Write
    from aicli_core.testing import build
    from aicli_core.testing.replaying import PROMPT

    plugin = plugin_of(agent)
    command = build(plugin, cwd, program=(agent,), session_id=session)
    env = {name: value for name, value in (env | command.env).items() if value is not None}
    untaken, lines = [UserMessage(PROMPT.id, prompt, is_prompt=True)], []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8", "bufsize": 1}
    with tempfile.TemporaryFile("w+", encoding="utf-8") as stderr:
        with subprocess.Popen(command.argv, cwd=cwd, env=env, stderr=stderr, **pipes) as cli:
            cli.stdin.write(command.stdin)
            for line in itertools.chain([""], cli.stdout):
                lines.append(line)
                events = list(plugin.parse_output(line, command.state))
                if untaken and (sent := plugin.send_message(untaken[0], command.state)):
                    untaken, events = [], [*events, *sent]
                for event in events:
                    if isinstance(event, Write):
                        cli.stdin.write(f"{event.line}\n")
                    elif isinstance(event, EndInput):
                        cli.stdin.close()
        stderr.seek(0)
        return subprocess.CompletedProcess(cli.args, cli.returncode, "".join(lines), stderr.read())


def plugin_of(agent: str) -> ModuleType:
    return importlib.import_module(f"aicli_plugin_{agent}")


def session_id(agent: str, stdout: str) -> str:
    from aicli_core.testing import replay

    return replay(plugin_of(agent), stdout).session_id


def neutral(text: str) -> str:
    """Replace the paths and the port of this run."""
    home = str(Path.home())
    text = text.replace(f"{home}/user-tmp", "/tmp")
    text = text.replace(home.lstrip("/"), "home")  # opencode also drops the leading slash
    # claude names a project's folder after its path.
    text = text.replace(re.sub(r"\W", "-", home), "-home")
    text = re.sub(r"(/[\w.-]+)+/node_modules/", "/usr/lib/node_modules/", text)
    return re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:8000", text)


def save(agent: str) -> None:
    # The sandbox's user cannot write to the checkout, so the fixtures come back on stdout.
    inner = [ROOT / "scripts/sandbox", "python", "scripts/record_streams.py", "--print", agent]
    files = json.loads(subprocess.check_output(inner))
    folder = ROOT / "plugins" / agent / "tests/streams"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--print", agent]:
            print(json.dumps(record(agent)))
        case agents if set(agents) <= set(AGENTS):
            for agent in agents or AGENTS:
                save(agent)
        case _:
            sys.exit(__doc__)
