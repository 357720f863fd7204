"""Draw docs/top.svg: the four real CLIs at work on the scripted model, as `ai-cli top` shows them.

Usage: scripts/sandbox python scripts/picture_top.py > docs/top.svg
"""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from aicli_core.api import Client
from aicli_core.testing import eventually
from aicli_plugin_demo.scripted import ScriptedModel, fail, say, shell
from aicli_plugin_top.app import Top
from tests.rig import clis
from tests.rig.dialects import DIALECTS

PROJECT = {
    "cart.py": "def total(prices, discount=0):\n    return sum(prices) - discount\n",
    "test_cart.py": "from cart import total\nassert total([5], discount=9) == 0\nprint('ok')\n",
}
FIX = "A big discount makes the cart's total negative. Fix it."
STILL_THINKING = say("Done.").after(600)


def make_project(folder: Path) -> None:
    folder.mkdir()
    for name, text in PROJECT.items():
        (folder / name).write_text(text)
    for command in ("init", "add .", "-c user.name=Test -c user.email=test@localhost commit -m 1"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)


def start_jobs(client: Client, model: ScriptedModel, folder: Path) -> None:
    def start(name: str, agent: str, prompt: str, **options: Any) -> int:
        return client.run(prompt, work_folder=folder, name=name, model=agent, **options)["pid"]

    model.on("Map the", shell("ls"), say("One module and one test."))
    model.on("Audit the", fail(429))
    model.on("Add tests", shell("cat test_cart.py"), STILL_THINKING)
    model.on("Write the docs", shell("grep -n def cart.py"), STILL_THINKING)
    model.on(
        FIX,
        say("I'll read the code first.") + shell("cat cart.py"),
        say("Nothing bounds the result, so I'll clamp it at zero.")
        + shell("sed -i 's/return \\(.*\\)/return max(0, \\1)/' cart.py"),
        shell("python -B test_cart.py"),
        STILL_THINKING,
    )
    ended = [
        start("map-repo", "opencode", "Map the code."),
        start("audit", "haiku", "Audit the code."),
    ]
    client.wait(ended)
    working = [
        start("add-tests", "codex", "Add tests."),
        start("docs", "gemini", "Write the docs."),
        start("fix-total", "sonnet", FIX, worktree=True),
    ]
    start("review", "codex", "Review the fix.", after=[working[-1]])
    eventually(lambda: sum(r.step == (3 if FIX in r.prompt else 1) for r in model.requests) == 4)


async def photograph(client: Client) -> str:
    async with (app := Top(client)).run_test(size=(96, 21)) as pilot:
        await pilot.pause(2)
        await pilot.press("down")
        await pilot.pause(2)
        return app.export_screenshot()


def self_contained(svg: str) -> str:
    """Rich links to a web font; the reader's own monospace font does as well."""
    svg = re.sub(r"\s*@font-face \{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL)
    return svg.replace("Fira Code,", "Menlo, Consolas, DejaVu Sans Mono,")


def main() -> None:
    home = Path.home() / "user"
    with ScriptedModel(dialects=DIALECTS) as model:
        os.environ.update(clis.configure(home, model))
        make_project(home / "shop")
        client = Client()
        start_jobs(client, model, home / "shop")
        svg = asyncio.run(photograph(client))
    sys.stdout.write(self_contained(svg))  # the sandbox ends the jobs that are still running


if __name__ == "__main__":
    main()
