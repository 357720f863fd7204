"""The one place where hooks are called: a typed method for each, which checks the answer.

Whatever goes wrong in a plugin comes out as Refused, with the plugin's name.
"""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from aicli_core.model.agents import Claim, Command, Health, Launch, QuotaReport, Stage, Variables
from aicli_core.model.errors import Interruption, Refused, describe
from aicli_core.model.events import Event
from aicli_core.model.jobs import Attempt, Job
from aicli_core.model.messages import InboxMessage, UserMessage
from aicli_core.model.needs import Sandbox
from aicli_core.model.pools import Pool, Progress, RemoteJob
from aicli_core.model.updates import Check, Update, apply_update
from aicli_core.plugin import answers, reserved
from aicli_core.plugin.answers import BadAnswer
from aicli_core.plugin.controls import ActionReport, JobAction, JobControl, JobView, Page
from aicli_core.plugin.copies import copied
from aicli_core.plugin.declarations import Call, Operation, Option, Preset
from aicli_core.plugin.host import Host
from aicli_core.plugin.lazy import argument_names, loaded
from aicli_core.plugin.manager import JOB_HOOKS, PluginManager
from aicli_core.storage.config import KEYS, Setting
from aicli_core.storage.database import Database, is_the_stores

if TYPE_CHECKING:
    import click

    from aicli_core.system.probes import Probe

T = TypeVar("T")

LineParser = Callable[[str, dict[str, Any]], Iterable[object] | None]

_RECORDS = ("job", "attempt", "launch")
_SUPERVISORS_HOOKS = (
    "describe_variables",
    "build_command",
    "parse_output",
    "parse_stderr",
    "parse_exit",
    "send_message",
    "interrupt_turn",
    *JOB_HOOKS,
)


class Hooks:
    """An agent's hooks take the agent's id, and a job's hooks take the plugin's name."""

    def __init__(
        self, plugins: PluginManager, database: Database, host_for: Callable[[str], Host]
    ) -> None:
        self.plugins = plugins
        self._database = database
        self._host_for = host_for
        self._options: dict[tuple[str, ...], list[tuple[str, Option]]] = {}

    def describe_models(self, agent: str) -> dict[str, Any]:
        check = partial(answers.optional, kind=dict[str, Any])
        return self._ask(agent, "describe_models", check) or {}

    def describe_variables(self, agent: str) -> Variables:
        check = partial(answers.optional, kind=Variables)
        return self._ask(agent, "describe_variables", check) or Variables()

    def match_model(self, agent: str, name: str) -> Claim | None:
        check = partial(answers.optional, kind=Claim)
        return self._ask(agent, "match_model", check, name=name)

    def build_command(self, agent: str, launch: Launch) -> Command:
        return self._ask(agent, "build_command", _command, launch=launch)

    # The recorder checks the parsers' events one by one, so that a bad one does not cost the rest.

    def parse_output(self, agent: str, line: str, state: dict[str, Any]) -> list[object]:
        return self._call(
            self.plugins.owner(agent), "parse_output", answers.listed, line=line, state=state
        )

    def parse_stderr(self, agent: str, line: str, state: dict[str, Any]) -> list[object]:
        return self._call(
            self.plugins.owner(agent), "parse_stderr", answers.listed, line=line, state=state
        )

    def line_parser(self, agent: str, hook: str) -> LineParser | None:
        """One of the two methods above, for every line of a log. None if the plugin lacks it.

        Where it can, this gives the plugin's own function, since pluggy would cost several times
        as much as the parsing.
        """
        plugin = self.plugins.owner(agent)
        if (found := self.plugins.implementation(plugin, hook)) is None:
            return None
        with self._blaming(plugin, hook):
            function = loaded(found.function)
        names = found.argnames if function is found.function else argument_names(function)
        return function if names == ("line", "state") else partial(getattr(self, hook), agent)

    def parse_exit(
        self, agent: str, exit_code: int, stderr: str, state: dict[str, Any]
    ) -> list[object]:
        ending = {"exit_code": exit_code, "stderr": stderr, "state": state}
        return self._call(self.plugins.owner(agent), "parse_exit", answers.listed, **ending)

    def send_message(
        self, agent: str, message: UserMessage, state: dict[str, Any]
    ) -> list[object] | None:
        plugin = self.plugins.owner(agent)
        if self.plugins.implementation(plugin, "send_message") is None:
            raise _at_fault(plugin, "gave a two-way Command, but has no send_message")
        return self._call(plugin, "send_message", _optional_list, message=message, state=state)

    def interrupt_turn(self, agent: str, state: dict[str, Any]) -> list[object] | None:
        return self._call(self.plugins.owner(agent), "interrupt_turn", _optional_list, state=state)

    def extract_peek_events(self, agent: str, events: Sequence[Event]) -> list[Event]:
        def check(answer: object) -> list[Event]:
            return list(events) if answer is None else _events(answer)

        return self._call(self.plugins.owner(agent), "extract_peek_events", check, events=events)

    def check_agent(self, agent: str, probe: Probe, list_models: bool = False) -> Health | None:
        return self._probe(agent, "check_agent", Health, probe, list_models=list_models)

    def query_usage(self, agent: str, probe: Probe) -> QuotaReport | None:
        return self._probe(agent, "query_usage", QuotaReport, probe)

    def find_sandbox(self, *, refresh: bool = False) -> Sandbox:
        """The first that works or, if none does, the reason."""
        found = Sandbox(advice="The sandbox plugin is not loaded: see `ai-cli plugins`.")
        for plugin in self.plugins.implementing("find_sandbox"):
            check = partial(answers.checked, kind=Sandbox)
            if (found := self._call(plugin, "find_sandbox", check, refresh=refresh)).name:
                break
        return found

    def preset_arguments(self, call: Call) -> dict[str, Preset]:
        presets: dict[str, Preset] = {}
        for plugin in self.plugins.implementing("preset_arguments"):
            added = self._call(plugin, "preset_arguments", partial(_presets, call), call=call)
            for name in added.keys() & presets.keys():
                sources = f"{presets[name].source} and {added[name].source}"
                raise Refused(f"{name} is set in both {sources}. Take one out.")
            presets |= added
        return presets

    def list_roles(self, folder: str, options: Sequence[Option]) -> dict[str, dict[str, Any]]:
        check = partial(answers.checked, kind=dict[str, dict[str, Any]])
        roles: dict[str, dict[str, Any]] = {}
        for plugin in self.plugins.implementing("list_roles"):
            roles |= self._call(plugin, "list_roles", check, folder=folder, options=options)
        return roles

    def check_run(self, plugin: str, job: Job) -> Update:
        return self._update(plugin, "check_run", job=job)

    def breaker_check(self, plugin: str, job: Job, prompt: str) -> str | None:
        return self._call(plugin, "breaker_check", _optional_text, job=job, prompt=prompt)

    def prepare_job(self, plugin: str, job: Job) -> Update:
        return self._update(plugin, "prepare_job", job=job)

    def resume_job(self, plugin: str, job: Job) -> Update:
        return self._update(plugin, "resume_job", job=job)

    def prepare_attempt(self, plugin: str, job: Job) -> Update:
        return self._update(plugin, "prepare_attempt", job=job)

    def brief_agent(self, plugin: str, job: Job) -> str | None:
        return self._call(plugin, "brief_agent", _optional_text, job=job)

    def wrap_command(self, plugin: str, command: Command, stage: Stage, job: Job) -> Command:
        given = copied(command)

        def check(answer: object) -> Command:
            if answer is None and given == command:  # it may have been changed in place
                return command
            return _command(given if answer is None else answer)

        return self._call(plugin, "wrap_command", check, command=given, stage=stage, job=job)

    def review_usage(self, plugin: str, job: Job) -> Update:
        return self._update(plugin, "review_usage", job=job)

    def review_attempt(self, plugin: str, job: Job, attempt: Attempt) -> Update:
        return self._update(plugin, "review_attempt", job=job, attempt=attempt)

    def review_check(
        self, plugin: str, job: Job, check: Check, exit_code: int, output: str
    ) -> Update:
        ending = {"check": check, "exit_code": exit_code, "output": output}
        return self._update(plugin, "review_check", job=job, **ending)

    def complete_job(self, plugin: str, job: Job) -> Update:
        return self._update(plugin, "complete_job", job=job)

    def finish_job(self, plugin: str, job: Job) -> Update:
        return self._update(plugin, "finish_job", job=job)

    def announce_job(self, plugin: str, job: Job, ends_batch: bool) -> None:
        self._call(plugin, "announce_job", bool, job=job, ends_batch=ends_batch)

    def apply_late_update(self, plugin: str, job: Job, update: Update) -> Job:
        """For an Update that comes through `host.update`. It is held to `finish_job`'s rules."""
        with self._blaming(plugin, "finish_job"):
            return apply_update(job, plugin, answers.update(update, "finish_job", plugin, job))

    def release_job(self, plugin: str, job: Job) -> str | None:
        return self._call(plugin, "release_job", _optional_text, job=job)

    def open_pool(self, settings: dict[str, Any]) -> Pool:
        check = partial(answers.optional, kind=Pool)  # type: ignore[type-abstract]
        for plugin in self.plugins.implementing("open_pool"):
            if pool := self._call(plugin, "open_pool", check, settings=settings):
                return pool
        raise Refused("It has no key that names an installed kind of pool: see `ai-cli plugins`.")

    def pool_runner(self) -> str:
        """The plugin that runs jobs on pools."""
        if len(plugins := self.plugins.implementing("run_on_pool")) != 1:
            raise Refused("`on` needs exactly one plugin that runs pools: see `ai-cli plugins`.")
        return plugins[0]

    def options_for_worker(self, given: dict[str, Any]) -> dict[str, Any]:
        local = self.plugins.local
        kept = {option.name for plugin, option in self._run_options() if plugin in local}
        return {name: value for name, value in given.items() if name not in kept}

    def run_on_pool(self, plugin: str, job: Job, prompt: str, options: dict[str, Any]) -> RemoteJob:
        check = partial(answers.checked, kind=RemoteJob)  # type: ignore[type-abstract]
        return self._call(plugin, "run_on_pool", check, job=job, prompt=prompt, options=options)

    def poll_remote(
        self, plugin: str, remote: RemoteJob, job: Job, messages: list[InboxMessage], stop: bool
    ) -> Progress:
        with self._blaming(plugin, "run_on_pool"):
            progress = answers.checked(remote.poll(job, messages, stop), Progress)
            return replace(
                progress, update=answers.update(progress.update, "run_on_pool", plugin, job)
            )

    def release_remote(self, plugin: str, remote: RemoteJob) -> None:
        with self._blaming(plugin, "run_on_pool"):
            remote.release()

    def check_installation(self) -> dict[str, dict[str, Any]]:
        """A plugin that fails here is itself a problem to report."""
        found: dict[str, dict[str, Any]] = {}
        check = partial(answers.optional, kind=dict[str, dict[str, Any]])
        for plugin in self.plugins.implementing("check_installation"):
            try:
                facts = self._call(plugin, "check_installation", check)
                found |= facts or {}
            except Refused as error:
                found[plugin] = {"problems": [str(error)]}
        return found

    def run_options(self) -> list[Option]:
        return [option for _, option in self._run_options()]

    def _run_options(self) -> list[tuple[str, Option]]:
        """Remembered, as one `run` asks three times."""
        if (plugins := tuple(self.plugins.loaded)) not in self._options:
            check, taken = partial(answers.each, kind=Option), reserved.RUN_ARGUMENTS
            self._options[plugins] = self._declared("run_options", check, Option.spellings, taken)
        return self._options[plugins]

    def config_settings(self) -> list[Setting[Any]]:
        check: Callable[[object], list[Setting[Any]]] = partial(answers.each, kind=Setting)
        declared = self._declared("config_settings", check, lambda setting: [setting.name], KEYS)
        return [setting for _, setting in declared]

    def register_tools(self) -> list[Operation]:
        declared = self._declared("register_tools", _tools, lambda t: [t.tool], reserved.TOOLS)
        return [tool for _, tool in declared]

    def register_commands(self) -> list[click.Command]:
        declared = self._declared(
            "register_commands", _commands, lambda c: [c.name], reserved.COMMANDS
        )
        return [command for _, command in declared]

    def job_controls(self) -> list[JobControl]:
        """Their functions are guarded like hooks: answers are checked, and errors get an owner."""
        declared = self._declared(
            "job_controls", _controls, lambda control: [control.key], reserved.KEYS
        )
        return [
            replace(control, function=partial(self._use_control, plugin, control))
            for plugin, control in declared
        ]

    def _use_control(self, plugin: str, control: JobControl, client: object, job: Job) -> object:
        kind: type = Page if isinstance(control, JobView) else ActionReport
        with self._blaming(plugin, "job_controls"):
            return answers.checked(control.function(client, job), kind)

    def check_declarations(self) -> None:
        """A plugin that loaded can still break in its interface hooks. This finds out."""
        self.run_options()
        self.register_tools()
        self.register_commands()
        self.job_controls()
        self.config_settings()

    def import_job_hooks(self, plugins: Iterable[str]) -> None:
        """Import those of their lazy hooks that a supervisor calls. One that fails is disabled."""
        for plugin in plugins:
            with self.plugins.disabling_on_error(plugin):
                for hook in _SUPERVISORS_HOOKS:
                    if found := self.plugins.implementation(plugin, hook):
                        loaded(found.function)

    def _ask(self, agent: str, hook: str, check: Callable[[Any], T], /, **arguments: object) -> T:
        return self._call(self.plugins.owner(agent), hook, check, agent=agent, **arguments)

    def _call(self, plugin: str, hook: str, check: Callable[[Any], T], /, **arguments: object) -> T:
        """A plugin that lacks the hook is taken to have answered None."""
        caller = self.plugins.caller(plugin, hook)
        with self._blaming(plugin, hook):
            if caller is None:
                return check(None)
            # These are frozen, but the dicts in them are not, and are the job's own record.
            copies = {name: copied(arguments[name]) for name in _RECORDS if name in arguments}
            return check(caller(host=self._host_for(plugin), **arguments | copies))

    @contextmanager
    def _blaming(self, plugin: str, hook: str) -> Iterator[None]:
        try:
            yield
        except (Refused, Interruption, KeyboardInterrupt):
            raise
        except BaseException as error:
            if isinstance(error, sqlite3.Error) and is_the_stores(error):
                raise self._database.explain(error) from error
            problem = error if isinstance(error, BadAnswer) else describe(error)
            raise _at_fault(plugin, f"failed in {hook}: {problem}") from error

    def _update(self, plugin: str, hook: str, job: Job, **arguments: object) -> Update:
        check = partial(answers.update, hook=hook, plugin=plugin, job=job)
        return self._call(plugin, hook, check, job=job, **arguments)

    def _probe(
        self, agent: str, hook: str, kind: type[T], probe: Probe, **arguments: object
    ) -> T | None:
        plugin, check = self.plugins.owner(agent), partial(answers.optional, kind=kind)
        try:
            return probe.within_deadline(
                lambda: self._ask(agent, hook, check, probe=probe, **arguments)
            )
        except TimeoutError as allowed:
            raise _at_fault(plugin, f"gave no answer to {hook} in {allowed}") from None

    def _declared(
        self,
        hook: str,
        check: Callable[[object], list[T]],
        names_of: Callable[[T], Iterable[str | None]],
        cores_names: Collection[str],
    ) -> list[tuple[str, T]]:
        """What each plugin declares, less the plugins that fail here or take a name in use."""
        items: list[tuple[str, T]] = []
        owners: dict[str | None, str] = dict.fromkeys(cores_names, "ai-cli itself")
        for plugin in self.plugins.implementing(hook):
            with self.plugins.refusing_on_error(plugin, hook):
                declared, taken = self._call(plugin, hook, check), dict(owners)
                for name in (name for item in declared for name in names_of(item)):
                    if name in taken:
                        raise Refused(f"Its {hook} adds {name!r}, which {taken[name]} already has.")
                    taken[name] = f"plugin {plugin}"
                items += [(plugin, item) for item in declared]
                owners = taken
        return items


def _at_fault(plugin: str, problem: str) -> Refused:
    fix = f"Upgrade it, or turn it off with AI_CLI_DISABLE_PLUGINS={plugin}."
    return Refused(f"Plugin {plugin} {problem}. {fix}")


def _command(answer: object) -> Command:
    command = answers.checked(answer, Command)
    if not command.argv:
        raise BadAnswer("Command.argv is empty")
    answers.check_variables(command.env)
    return command


def _events(answer: object) -> list[Event]:
    return [answers.event(event) for event in answers.listed(answer)]


def _optional_list(answer: object) -> list[object] | None:
    return None if answer is None else answers.listed(answer)


def _presets(call: Call, answer: object) -> dict[str, Preset]:
    """Less those for arguments that the caller gave."""
    presets = answers.optional(answer, dict[str, Preset]) or {}
    allowed = {option.name: option for option in call.options if option.arg.preset != "never"}
    for name in presets.keys() - allowed.keys():
        raise BadAnswer(f"{name!r} is no argument of run that can be preset")
    return {
        name: replace(preset, value=allowed[name].convert(preset.value))
        for name, preset in presets.items()
        if name not in call.given
    }


def _optional_text(answer: object) -> str | None:
    return answers.optional(answer or None, str)


def _tools(answer: object) -> list[Operation]:
    tools = answers.each(answer, Operation)
    for tool in tools:
        if not tool.tool:
            raise BadAnswer('an operation has no name as a tool: use @operation("name")')
        answers.each(tool.options, Option)
    return tools


def _controls(answer: object) -> list[JobControl]:
    controls: list[JobControl] = answers.each(answer, JobControl)  # type: ignore[arg-type]
    for control in controls:
        if not re.fullmatch("[a-z]", control.key):
            raise BadAnswer(f"the key {control.key!r} must be one letter, in lower case")
        question = control.question if isinstance(control, JobAction) else ""
        if re.search("[{}]", re.sub(r"\{(job|folder)\}", "", question)):
            raise BadAnswer("a question can have braces only in {job} and {folder}")
    return controls


def _commands(answer: object) -> list[click.Command]:
    commands = answers.listed(answer)
    for command in commands:  # not isinstance, or every supervisor would have to import click
        if not (hasattr(command, "make_context") and command.name):
            raise BadAnswer(f"{command!r:.80} is not a click command with a name")
    return commands
