"""The public face of ai-cli: all that a Python program or a plugin imports."""

from importlib import import_module
from typing import TYPE_CHECKING

from aicli_core.engine.host import LocalHost as Host
from aicli_core.model import git_reading
from aicli_core.model.agents import (
    Agent,
    Alias,
    Binary,
    Claim,
    Command,
    Health,
    Launch,
    Model,
    QuotaReport,
    QuotaWindow,
    Rank,
    Stage,
    Variables,
)
from aicli_core.model.errors import ErrorKind, Failure, Refused
from aicli_core.model.events import (
    Delivered,
    Details,
    EndInput,
    Event,
    Message,
    ModelUsed,
    Notice,
    Outcome,
    Quota,
    Remark,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Usage,
    Waiting,
    Write,
    text_line,
    tool_summary,
)
from aicli_core.model.jobs import Access, Attempt, Batch, Job, Request, Session, Step, Target
from aicli_core.model.json_lines import json_line_reader
from aicli_core.model.messages import IMAGE_TYPES, Attachment, InboxMessage, UserMessage
from aicli_core.model.needs import Guard, Mount, Needs, Sandbox
from aicli_core.model.pools import Pool, Progress, RemoteJob, WorkerState
from aicli_core.model.provider_errors import kind_of_error, kind_of_http_status, retry_time
from aicli_core.model.redaction import REDACTED, Fingerprint, Secrets
from aicli_core.model.replies import Result, Row, tokens_of
from aicli_core.model.secrets import is_secret
from aicli_core.model.text import clip, fits_in_argument, iso_time, name_some, one_line, plain
from aicli_core.model.updates import Check, Quote, Retry, Update
from aicli_core.plugin.controls import ActionReport, JobAction, JobView, Page, StyledLine
from aicli_core.plugin.declarations import (
    Arg,
    Call,
    JobRef,
    Operation,
    Option,
    Preset,
    operation,
    operation_of,
)
from aicli_core.plugin.lazy import lazy_hook
from aicli_core.plugin.specs import API_VERSION, hookimpl
from aicli_core.storage.config import Setting, read_json_object
from aicli_core.system import cloud_logins, python_command
from aicli_core.system.agent_folders import agent_folder, as_folders
from aicli_core.system.binaries import find_program, installed_first
from aicli_core.system.files import replace_file, write_private
from aicli_core.system.folders import project_of
from aicli_core.system.locks import locked
from aicli_core.system.paths import redirect_paths

# Every `run` and every supervisor loads plugins, which import this module, and needs none of these.
if TYPE_CHECKING:
    from aicli_core.cli.commands import command_for, emit, job_argument, json_option
    from aicli_core.cli.views.display import STATUS_STYLES, cost, duration, token_count
    from aicli_core.service.client import Client
    from aicli_core.service.transcript import TranscriptLine, transcript_lines
    from aicli_core.system.probes import Probe
    from aicli_core.system.process_tree import kill_tree
    from aicli_core.system.terminal import Terminal
else:
    _ON_FIRST_USE = {
        "cli.commands": ("command_for", "emit", "job_argument", "json_option"),
        "cli.views.display": ("STATUS_STYLES", "cost", "duration", "token_count"),
        "service.client": ("Client",),
        "service.transcript": ("TranscriptLine", "transcript_lines"),
        "system.probes": ("Probe",),
        "system.process_tree": ("kill_tree",),
        "system.terminal": ("Terminal",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                return getattr(import_module(f"aicli_core.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "API_VERSION",
    "IMAGE_TYPES",
    "REDACTED",
    "STATUS_STYLES",
    "Access",
    "ActionReport",
    "Agent",
    "Alias",
    "Arg",
    "Attachment",
    "Attempt",
    "Batch",
    "Binary",
    "Call",
    "Check",
    "Claim",
    "Client",
    "Command",
    "Delivered",
    "Details",
    "EndInput",
    "ErrorKind",
    "Event",
    "Failure",
    "Fingerprint",
    "Guard",
    "Health",
    "Host",
    "InboxMessage",
    "Job",
    "JobAction",
    "JobRef",
    "JobView",
    "Launch",
    "Message",
    "Model",
    "ModelUsed",
    "Mount",
    "Needs",
    "Notice",
    "Operation",
    "Option",
    "Outcome",
    "Page",
    "Pool",
    "Preset",
    "Probe",
    "Progress",
    "Quota",
    "QuotaReport",
    "QuotaWindow",
    "Quote",
    "Rank",
    "Refused",
    "Remark",
    "RemoteJob",
    "Request",
    "Result",
    "Retry",
    "Row",
    "Sandbox",
    "Secrets",
    "Session",
    "SessionStarted",
    "Setting",
    "Stage",
    "Step",
    "StyledLine",
    "Target",
    "Terminal",
    "ToolEnded",
    "ToolStarted",
    "TranscriptLine",
    "Update",
    "Usage",
    "UserMessage",
    "Variables",
    "Waiting",
    "WorkerState",
    "Write",
    "agent_folder",
    "as_folders",
    "clip",
    "cloud_logins",
    "command_for",
    "cost",
    "duration",
    "emit",
    "find_program",
    "fits_in_argument",
    "git_reading",
    "hookimpl",
    "installed_first",
    "is_secret",
    "iso_time",
    "job_argument",
    "json_line_reader",
    "json_option",
    "kill_tree",
    "kind_of_error",
    "kind_of_http_status",
    "lazy_hook",
    "locked",
    "name_some",
    "one_line",
    "operation",
    "operation_of",
    "plain",
    "project_of",
    "python_command",
    "read_json_object",
    "redirect_paths",
    "replace_file",
    "retry_time",
    "text_line",
    "token_count",
    "tokens_of",
    "tool_summary",
    "transcript_lines",
    "write_private",
]
