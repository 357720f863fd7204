"""The public face of ai-cli: all that a Python program or a plugin imports."""

from importlib import import_module
from typing import TYPE_CHECKING

from aicli_core.agents import (
    Agent,
    Alias,
    Binary,
    Claim,
    Command,
    Health,
    Launch,
    Model,
    QuotaReport,
    Rank,
)
from aicli_core.errors import ErrorKind, Failure, Refused
from aicli_core.events import (
    Details,
    Event,
    Message,
    Notice,
    Outcome,
    Quota,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Usage,
    Waiting,
    text_line,
    tool_summary,
)
from aicli_core.files import replace_file, write_private
from aicli_core.hookspecs import API_VERSION, hookimpl
from aicli_core.host import Host
from aicli_core.jobs import Access, Attempt, Job, Request, Session, Target
from aicli_core.json_lines import json_line_reader
from aicli_core.provider_errors import kind_of_error, kind_of_http_status, retry_time
from aicli_core.system import python_command
from aicli_core.text import clip, fits_in_argument, iso_time, one_line, plain
from aicli_core.updates import Check, Quote, Retry, Update

if TYPE_CHECKING:
    from aicli_core.binaries import find_program
    from aicli_core.cli.commands import command_for, emit, job_argument, json_option
    from aicli_core.cli.display import STATUS_STYLES, cost, duration, token_count
    from aicli_core.client import Client
    from aicli_core.config import read_json_object
    from aicli_core.operations import Arg, JobRef, Operation, Option, operation, operation_of
    from aicli_core.probes import Probe
    from aicli_core.process_tree import kill_tree
    from aicli_core.replies import Result, Row
    from aicli_core.terminal import Terminal
    from aicli_core.transcript import TranscriptLine, transcript_lines
else:
    # Every supervisor imports this module, and needs none of these.
    _LATE = {
        "binaries": "find_program",
        "cli.commands": "command_for emit job_argument json_option",
        "cli.display": "STATUS_STYLES cost duration token_count",
        "client": "Client",
        "config": "read_json_object",
        "operations": "Arg JobRef Operation Option operation operation_of",
        "probes": "Probe",
        "process_tree": "kill_tree",
        "replies": "Result Row",
        "transcript": "TranscriptLine transcript_lines",
        "terminal": "Terminal",
    }

    def __getattr__(name: str) -> object:
        for module, names in _LATE.items():
            if name in names.split():
                return getattr(import_module(f"aicli_core.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "API_VERSION",
    "STATUS_STYLES",
    "Access",
    "Agent",
    "Alias",
    "Arg",
    "Attempt",
    "Binary",
    "Check",
    "Claim",
    "Client",
    "Command",
    "Details",
    "ErrorKind",
    "Event",
    "Failure",
    "Health",
    "Host",
    "Job",
    "JobRef",
    "Launch",
    "Message",
    "Model",
    "Notice",
    "Operation",
    "Option",
    "Outcome",
    "Probe",
    "Quota",
    "QuotaReport",
    "Quote",
    "Rank",
    "Refused",
    "Request",
    "Result",
    "Retry",
    "Row",
    "Session",
    "SessionStarted",
    "Target",
    "Terminal",
    "ToolEnded",
    "ToolStarted",
    "TranscriptLine",
    "Update",
    "Usage",
    "Waiting",
    "clip",
    "command_for",
    "cost",
    "duration",
    "emit",
    "find_program",
    "fits_in_argument",
    "hookimpl",
    "iso_time",
    "job_argument",
    "json_line_reader",
    "json_option",
    "kill_tree",
    "kind_of_error",
    "kind_of_http_status",
    "one_line",
    "operation",
    "operation_of",
    "plain",
    "python_command",
    "read_json_object",
    "replace_file",
    "retry_time",
    "text_line",
    "token_count",
    "tool_summary",
    "transcript_lines",
    "write_private",
]
