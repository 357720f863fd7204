"""What a plugin offers for one job in an interactive program: views of it, and actions on it."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from aicli_core.model.jobs import Job

Style = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]


class StyledLine(Struct, frozen=True, gc=False):
    """One line of a Page. Its text is shown as it is, and never read as markup."""

    text: str
    style: Style = ""


class Page(Struct, frozen=True):
    """What a JobView shows. `title` goes after the job's pid and name."""

    title: str
    lines: list[StyledLine]


class JobView(Struct, frozen=True):
    """A way to look at a job, such as its diff. `key` is one letter, in lower case.

    `function` takes a Client and the job. It raises Refused for a job that has nothing to show.
    """

    name: str
    key: str
    function: Callable[[Any, Job], Page]


class ActionReport(Struct, frozen=True):
    """What the user is told after a JobAction."""

    message: str
    warnings: tuple[str, ...] = ()


class JobAction(Struct, frozen=True):
    """Something to do to a job, once the user has answered `question` with yes.

    `key` and `function` are as for a JobView. In `question`, `{job}` stands for the job's pid and
    name, and `{folder}` for the folder that its caller gave.
    """

    name: str
    key: str
    function: Callable[[Any, Job], ActionReport]
    question: str


JobControl = JobView | JobAction
