"""Forge's command line."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Command, Launch, Refused, fits_in_argument, write_private
from aicli_plugin_forge.needs import needs
from aicli_plugin_forge.output import State


def build_command(launch: Launch) -> Command:
    if launch.model:
        raise Refused(f"Forge cannot be given the model {launch.model!r}. Choose it in Forge.")
    argv = [*launch.program, "-C", launch.workdir]
    if launch.session_id:
        argv.append(f"--conversation-id={launch.session_id}")
    argv += launch.agent_args
    prompt = "\n".join([launch.prompt, *_image_tags(launch)])
    state = dict(State(resumed=launch.session_id, has_fallback=launch.has_fallback))
    command = Command(argv, text_only=True, state=state, needs=needs())
    if fits_in_argument(prompt):
        return replace(command, argv=[*argv, f"--prompt={prompt}"])
    # Stdin is only for long prompts, as Forge trims what it reads there.
    return replace(command, stdin=prompt)


def _image_tags(launch: Launch) -> Iterator[str]:
    """Forge takes a file's type from its name."""
    for number, image in enumerate(launch.attachments, 1):
        file = launch.job_dir / f"image-{number}.{image.media_type.partition('/')[2]}"
        write_private(file, Path(image.path).read_bytes())
        yield f"@[{file}]"
