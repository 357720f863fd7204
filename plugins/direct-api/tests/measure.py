"""Print the figures in docs/direct-api.md. It writes 200 MB to a temporary folder.

Run it from the top of the checkout, with PYTHONPATH=. for the dialects of the test rig.
"""

import json
import os
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import psutil

from aicli_core.api import Client, Host, Secrets
from aicli_plugin_demo.scripted import ScriptedModel, call, say
from aicli_plugin_direct_api.tools import Toolbox
from aicli_plugin_direct_api.tools.seen import SeenFiles
from aicli_plugin_direct_api.tools.workspace import Workspace


def timed(label, action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    print(f"{label}: {time.perf_counter() - began:.2f} s")


def sessions(scratch, model):
    path = scratch / "providers.json"
    provider = {"base_url": model.url, "max_tool_loops": 200}
    path.write_text(json.dumps({"providers": {"lab": provider}}))
    os.environ["AI_CLI_PROVIDERS_PATH"] = str(path)
    (scratch / "page").write_text(("x" * 89 + "\n") * 110)
    client, asked_at, memory = Client(Host(scratch / "state", scratch)), [], []
    job = {"model": "lab-m", "work_folder": scratch, "wait": 600}

    def report_memory(request):
        for process in psutil.process_iter(["cmdline", "memory_info"]):
            is_agent = "aicli_plugin_direct_api" in (process.info["cmdline"] or ())
            if is_agent and process.cwd().startswith(str(scratch)):
                memory.append(process.info["memory_info"].rss)
        return say("done")

    def read(request):
        asked_at.append(time.perf_counter())
        model.requests.clear()
        return call("read_file", {"path": "page"})

    model.on("short", report_memory)
    model.on("long", *[read] * 199, say("done"))
    client.run("long", **job)
    for label, times in (("early", asked_at[:21]), ("late", asked_at[-21:])):
        print(f"a turn, {label}: {(times[-1] - times[0]) / 20 * 1000:.0f} ms")
    for api_format in ("chat_completions", "openai_responses", "anthropic_messages"):
        lab = provider | {"api_format": api_format}
        path.write_text(json.dumps({"providers": {"lab": lab}}))
        times = timeit.repeat(lambda: client.run(f"short {time.time()}", **job), number=1, repeat=5)
        assert {row["status"] for row in client.list_processes()} == {"completed"}
        print(f"one request, {api_format}: {min(times):.2f} s, {max(memory) >> 20} MiB")
        memory.clear()


def searches(root):
    text = "".join(f"def function_{n}(argument):\n    return argument * {n}\n" for n in range(80))
    for number in range(50_000):
        path = root / f"p{number // 1500}/d{number // 50}/f{number % 50}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (root / ".gitignore").write_text("".join(f"*.x{n}\nout{n}/\n" for n in range(50)))
    seen = SeenFiles(root, {}, since=0)
    toolbox = Toolbox(Workspace(root.resolve(), "read-only", Secrets(), root / "lock", seen))
    for place in ("outside a repository", "in one"):
        timed(f"glob {place}", toolbox.run, "glob", {"pattern": "**/*.ts"})
        timed(f"grep {place}", toolbox.run, "grep", {"pattern": "needle"})
        subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as server:
        sessions(Path(folder), server)
        searches(Path(folder, "tree"))
