"""What the model is told: the system prompt, and the caller's prompt with its directives."""

import os
import platform
import re
from pathlib import Path

from pydantic_ai.messages import BinaryContent, UserPromptPart

from aicli_core.api import clip
from aicli_plugin_direct_api.task import Failed, Said, Task
from aicli_plugin_direct_api.tools.workspace import ToolError, Workspace

_NO_TOOLS = re.compile(r"(?i)\s*\[no-tools\]\s*")
_IMAGE = re.compile(
    r"""(?i)\[image:[ \t]*("[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\[\]\n]{1,4096})\]"""
)
_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".gif": "gif"}
_MAX_IMAGE_BYTES = 20 * 1024**2
_MAX_INSTRUCTION_CHARS = 32_000

_ROLE = (
    "You are a coding agent working in {folder} on {system}. Nobody can answer questions: use "
    "the tools to finish the task, then say briefly what you did or found. Read a file before "
    "you change it. Paths are relative to that folder."
)
_MORE_FOLDERS = "You can work in these folders too, by their full paths:\n{}"
_ACCESS = {
    "read-only": "You can read and search, but not change files or run commands.",
    "workspace": "You can change files in the folder, but not run commands.",
    "full": "Check your work by running it.",
}
_ACCESS_IN_SANDBOX = {
    "read-only": "You can read, search and look at git's history, but not change files.",
    "workspace": "Check your work by running it. You can change files only in the folder.",
}


def wants_tools(task: Task, prompt: Said) -> bool:
    return not _NO_TOOLS.match(prompt.text, task.quoted_chars)


def user_prompt(task: Task, prompt: Said) -> UserPromptPart:
    """Directives count only in the caller's own text, never in what is quoted before it."""
    quoted, own = prompt.text[: task.quoted_chars], prompt.text[task.quoted_chars :]
    if directive := _NO_TOOLS.match(own):
        own = own[directive.end() :]
    images = [_image(path, task.workdir) for path in _IMAGE.findall(own)]
    for path, media_type in prompt.images.items():
        images.append(BinaryContent(Path(path).read_bytes(), media_type=media_type))
    if not images:
        return UserPromptPart(quoted + own)
    text = quoted + _IMAGE.sub("", own).strip()
    return UserPromptPart([text, *images] if text else images)


def system_prompt(task: Task, workspace: Workspace, with_tools: bool) -> str:
    parts = []
    if with_tools:
        system = platform.system().replace("Windows", "Windows, where the shell is cmd.exe")
        role = _ROLE.format(folder=workspace.root, system=system)
        parts.append(f"{role} {(_ACCESS_IN_SANDBOX if task.sandboxed else _ACCESS)[task.access]}")
        if workspace.dirs:
            parts.append(_MORE_FOLDERS.format("\n".join(map(str, workspace.dirs))))
    parts += [_project_instructions(workspace), task.system_prompt or ""]
    return "\n\n".join(filter(None, parts))


def _project_instructions(workspace: Workspace) -> str:
    try:
        text = workspace.for_model(workspace.read("AGENTS.md")).strip()
    except (OSError, ToolError):
        return ""
    return text and f"The project's AGENTS.md:\n\n{clip(text, _MAX_INSTRUCTION_CHARS)}"


def _image(given: str, folder: str) -> BinaryContent:
    path = Path(folder, os.path.expanduser(given.strip().strip("\"'")))
    kind = _IMAGE_TYPES.get(path.suffix.lower())
    if kind is None:
        raise Failed("agent", f"[image:{given}] must end in one of {', '.join(_IMAGE_TYPES)}.")
    if not path.is_file():
        raise Failed("agent", f"There is no image at {path}. Correct the path in [image:...].")
    if path.stat().st_size > _MAX_IMAGE_BYTES:
        raise Failed("limit", f"The image {path} is over 20 MiB. Make it smaller.")
    return BinaryContent(path.read_bytes(), media_type=f"image/{kind}")
