"""What the scripted model does about each bug, a failed test and the conflict."""

import re
import threading
from contextlib import suppress

from aicli_plugin_demo.project import BUGS, SOURCE, Bug, Project
from aicli_plugin_demo.scripted import Reply, Request, ScriptedModel, call, say, write

_PAUSE_SEC = 0.3  # between replies, so that the eye can follow
_TEST = """\
import unittest

import {module}


class Test(unittest.TestCase):
    def test_{bug.name}(self):
        self.assertEqual({module}.{bug.call}, {bug.expected})
"""


def teach(model: ScriptedModel, project: Project) -> None:
    # A scripted job is so short that it could end before the next has started.
    all_started = threading.Barrier(len(BUGS), timeout=20)
    for bug in BUGS:
        _teach_fix(model, bug, project.module(bug), all_started)
    model.on("Resolve any conflicts", _read("shop.py"), _keep_both, say("Both fixes are in."))


def _teach_fix(model: ScriptedModel, bug: Bug, module: str, all_started: threading.Barrier) -> None:
    path = f"{module}.py"

    def begin(request: Request) -> Reply:
        with suppress(threading.BrokenBarrierError):
            all_started.wait()
        return _read(path)

    fix = say(bug.diagnosis) + _edit(path, bug.wrong, bug.first_try or bug.right)
    fix += write(f"test_{bug.name}.py", _TEST.format(module=module, bug=bug))
    model.on(bug.prompt, begin, fix.after(_PAUSE_SEC), say(bug.summary).after(_PAUSE_SEC))
    if bug.first_try:
        repair = say("My format was wrong.") + _edit(path, bug.first_try, bug.right)
        model.on(f"FAIL: test_{bug.name}", repair.after(_PAUSE_SEC), say(bug.summary))


def _keep_both(request: Request) -> Reply:
    shown = re.sub(r"(?m)^ *\d+\t", "", request.results[-1])  # less the line numbers
    if not (conflict := re.search(r"(?s)<{7}.*>{7}[^\n]*", shown)):
        return say("I see no conflict.")
    both = "\n".join(SOURCE.splitlines()[1:3])
    for bug in BUGS:
        both = both.replace(bug.wrong, bug.right)
    reply = say("My fix conflicts with the discount's. I will keep both.")
    return (reply + _edit("shop.py", conflict[0], both)).after(_PAUSE_SEC)


def _read(path: str) -> Reply:
    return call("read_file", {"path": path})


def _edit(path: str, old: str, new: str) -> Reply:
    return call("edit_file", {"path": path, "old_string": old, "new_string": new})
