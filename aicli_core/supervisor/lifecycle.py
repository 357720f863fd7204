"""A supervisor's work: prepare its job, make attempts until one is accepted, and finish."""

import io
import os
import signal
import sys
from contextlib import redirect_stderr, suppress

from msgspec.structs import replace

from aicli_core import system
from aicli_core.engine import sessions
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Failure, Refused, describe
from aicli_core.model.jobs import Attempt, DamagedJob
from aicli_core.model.needs import Needs
from aicli_core.model.text import one_line
from aicli_core.model.transitions import Phase, phase_of
from aicli_core.model.updates import Check, Quote, Retry
from aicli_core.supervisor import startup
from aicli_core.supervisor.attempt import skip_attempt, start_attempt, watch_attempt
from aicli_core.supervisor.check import run_check
from aicli_core.supervisor.clock import AwakeClock, wake
from aicli_core.supervisor.finishing import count_takeover, finish
from aicli_core.supervisor.gateway import open_gateway
from aicli_core.supervisor.meter import review_usage
from aicli_core.supervisor.mirror import run_on_pool
from aicli_core.supervisor.process import Process
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.remarks import message_note, remark
from aicli_core.supervisor.requeueing import NextTurn, Requeued, requeue
from aicli_core.supervisor.runner import Runner
from aicli_core.supervisor.stopping import TERMINATED, Stopped, Stopper, StoreRemoved
from aicli_core.supervisor.verdict import DAMAGED, INTERRUPTED, LOST, NEVER_RESUMED, NEVER_STARTED
from aicli_core.system import process_tree
from aicli_core.system.files import open_private
from aicli_core.system.paths import dirs_for

MAX_ATTEMPTS = 32

Checks = dict[str, Check]  # by the plugin that asked for each


def supervise(engine: Engine, job_id: int, *, successor: bool) -> None:
    job = engine.store.job(job_id)
    if job is None or job.ended is not None:
        return
    system.on_wake(wake)
    record = JobRecord(engine, replace(job, supervisor=os.getpid()))
    stopper = Stopper(record, AwakeClock())
    signal.signal(signal.SIGTERM, lambda *_: setattr(stopper, "imposed", TERMINATED))
    runner = Runner(record, stopper)
    if successor:
        record.log(f"Taken over, as its supervisor died while the job was {phase_of(job).value}.")
        count_takeover(record)
    elif not job.request.pool:
        runner.start_first_relay()
    startup.load_plugins(record)
    if engine.queue.holder_of(job_id) and not startup.take_from_holder(record):
        return
    try:
        finish(record, stopper, Supervisor(runner).outcome(successor))
    except StoreRemoved:
        stopper.stop_processes()
    except Requeued:
        pass


class Supervisor:
    def __init__(self, runner: Runner) -> None:
        self._engine = runner.record.engine
        self._record = runner.record
        self._stopper = runner.stopper
        self._runner = runner
        self._env_from: list[str] = []  # the plugins that have set variables

    def outcome(self, successor: bool) -> Failure | None:
        try:
            return (self._take_over() if successor else self._run()) or self._complete()
        except Stopped as stopped:
            return stopped.failure
        except Exception as trouble:
            return self._abandon(trouble)

    def _run(self) -> Failure | None:
        if isinstance(self._record.job, DamagedJob):
            return DAMAGED
        self._record.note_secrets(os.environ)
        startup.require_plugins(self._record)
        if refusal := review_usage(self._record, self._stopper):
            return refusal
        process_tree.adopt_orphans()
        if self._record.job.request.sandbox:
            open_gateway(self._record)
        if self._record.job.resumes_at:
            return self._take_turns(self._resume())
        quotes, setups = self._prepare()
        if self._record.job.request.pool:
            return run_on_pool(self._record, self._stopper, quotes)
        if isinstance(unready := self._run_checks(setups), Retry):
            raise Refused("A plugin asked for a Retry before the first attempt. Give a Failure.")
        first = NextTurn(Retry(self._record.job.request.target), tuple(quotes))
        return unready or self._take_turns(first)

    def _take_turns(self, plan: NextTurn) -> Failure | None:
        """Run the agent until no plugin asks for a retry, and no message is waiting."""
        record, turn = self._record, self._plan(plan)
        while True:
            attempt = self._attempt(turn)
            if attempt.error == INTERRUPTED and not attempt.has_begun:
                continue  # its session may lack the prompt, so the same turn is asked again
            verdict = self._judge(attempt)
            if isinstance(verdict, Retry):
                plan = plan.after(verdict, attempt)
                if plan.retries == MAX_ATTEMPTS:
                    return Failure("limit", f"Plugins asked for more than {plan.retries} attempts.")
                if verdict.at:
                    return self._wait(plan, verdict.at)
            elif attempt.error in (None, INTERRUPTED) and (messages := record.close_inbox()):
                record.job = replace(record.job, inbox_closed=False)
                plan = plan.answering(messages)
            else:
                return verdict
            turn = self._plan(plan)

    def _wait(self, plan: NextTurn, until: float) -> Failure:
        """Raises Requeued, unless the job cannot wait."""
        record = self._record
        self._stopper.raise_if_stopped()
        try:
            if lacking := set(self._env_from) - set(record.plugins_with("resume_job")):
                raise Refused(f"Plugin {min(lacking)} sets variables, and has no resume_job.")
            self._stopper.stop_processes()  # nobody would be there to end them
            requeue(record, plan, until)
        except Refused as refusal:
            record.warn(reason := f"The job could not wait for its next attempt. {refusal}")
            return record.job.attempts[-1].error or Failure("agent", reason)

    def _resume(self) -> NextTurn:
        """The job's record has all that was prepared, but for the variables."""
        record = self._record
        for plugin in record.plugins_with("resume_job"):
            update = self._stopper.call(self._engine.hooks.resume_job, plugin, record.job)
            record.apply(plugin, update)
            self._runner.env |= update.env
        return NextTurn.load(record)

    def _attempt(self, turn: sessions.Turn) -> Attempt:
        record = self._record
        self._stopper.raise_if_stopped()
        if record.job.skips_agent and not record.job.attempts:
            skip_attempt(record)
            return record.job.attempts[-1]
        if refusal := review_usage(record, self._stopper):
            raise Stopped(refusal)
        if record.inbox.interrupts(record.job):  # there is no step to stop, so it joins the prompt
            turn = sessions.with_messages(turn, record.job, record.inbox.waiting(record.job))
        for message in record.inbox.waiting(record.job):
            if message.id in turn.messages:
                remark(record, "note", message_note(record, message))
        watch_attempt(record, self._stopper, start_attempt(self._runner, turn))
        return record.job.attempts[-1]

    def _judge(self, attempt: Attempt) -> Failure | Retry | None:
        """Work that a message is about to change is not reviewed or checked yet."""
        record = self._record
        if attempt.error in (None, INTERRUPTED) and record.inbox.waiting(record.job):
            return attempt.error
        review = self._review()
        verdict = self._run_checks(review) if isinstance(review, dict) else review
        if isinstance(verdict, Retry) and verdict.prompt:
            why = record.secrets.redact(verdict.prompt).partition("\n")[0]
            remark(record, "note", one_line(f"back to the agent: {why}"))
        return verdict

    def _take_over(self) -> Failure | None:
        """A successor has not the job's environment, so it starts no attempt and no check."""
        record, stopper, plugins = self._record, self._stopper, self._engine.plugins
        phase = phase_of(record.job)
        if record.job.request.pool and phase is not Phase.QUEUED:
            return run_on_pool(record, stopper, ())
        if phase in (Phase.QUEUED, Phase.PREPARING):
            stopper.stop_everything()
            return DAMAGED if isinstance(record.job, DamagedJob) else NEVER_STARTED
        if record.job.resumes_at:
            return NEVER_RESUMED
        agent = self._last_agent()
        if phase is not Phase.REVIEWING and record.job.target.agent in plugins.agents:
            if phase is Phase.STARTING:  # its relay may not have got as far as the log
                open_private(record.files.stdout, "ab").close()
            watch_attempt(record, stopper, agent)
        if error := record.job.attempts[-1].error:
            if stopper.was_killed():  # the kill may be half done
                stopper.stop_everything()
            return LOST if error == INTERRUPTED else error
        has_every_plugin = plugins.agents and not plugins.errors  # no review may be skipped
        if phase_of(record.job) is Phase.REVIEWING and has_every_plugin:
            verdict = self._review()
            if isinstance(verdict, Failure):
                return verdict
            needs_a_process = bool(verdict)  # a Retry, or some Checks
            if not needs_a_process:
                return None
        stopper.stop_everything(agent)  # nobody would be watching
        return LOST

    def _last_agent(self) -> Process:
        attempt = self._record.job.attempts[-1]
        return Process(attempt.process, attempt.relay, self._record.files.exit_code)

    def _prepare(self) -> tuple[list[Quote], Checks]:
        """Gives what to put before the prompt, and what to run before the agent."""
        record = self._record
        self._stopper.raise_if_stopped()
        quotes = sessions.answers_of(self._engine, record.job.request.after)
        movers, setups = [], {}
        for plugin in record.plugins_with("prepare_job"):
            update = self._stopper.call(self._engine.hooks.prepare_job, plugin, record.job)
            record.apply(plugin, update)
            quotes += update.quotes
            self._runner.env |= update.env
            if update.env:
                self._env_from.append(plugin)
            if isinstance(update.verdict, Check):
                setups[plugin] = update.verdict
            if update.workdir:
                record.log(f"Plugin {plugin} moved the job to {update.workdir}.")
                movers.append(plugin)
            if update.hold or update.workdir:
                record.save()
        if len(movers) > 1:
            raise Refused(
                f"Plugins {' and '.join(movers)} both move the job. Use only one of them."
            )
        needs = record.job.needs + Needs(writable=dirs_for(record.job))
        record.job = replace(record.job, needs=needs)
        return quotes, setups

    def _plan(self, plan: NextTurn) -> sessions.Turn:
        engine, record, retry = self._engine, self._record, plan.retry
        if retry.target and record.job.attempts:  # another agent may need other plugins
            needed = engine.load_plugins().plugins.needed_by(retry.target.agent)
            record.job = replace(record.job, plugins=record.job.plugins | needed)
            engine.hooks.import_job_hooks(needed)
        for plugin in record.plugins_with("prepare_attempt"):
            update = self._stopper.call(engine.hooks.prepare_attempt, plugin, record.job)
            record.apply(plugin, update)
        briefing = [
            line
            for plugin in record.plugins_with("brief_agent")
            if (line := self._stopper.call(engine.hooks.brief_agent, plugin, record.job))
        ]
        turn = sessions.plan_turn(engine, record.job, retry, plan.quotes, briefing)
        if turn.warning:
            record.warn(turn.warning)
        amendments = (it for it in record.inbox.messages() if it.id in plan.amendments)
        return sessions.with_messages(replace(turn, messages=plan.messages), record.job, amendments)

    def _review(self) -> Failure | Retry | Checks:
        """Whatever the plugins' order, a failure wins over a retry, and a retry over checks."""
        record, attempt = self._record, self._record.job.attempts[-1]
        verdicts = {}
        for plugin in record.plugins_with("review_attempt"):
            review_attempt = self._engine.hooks.review_attempt
            update = self._stopper.call(review_attempt, plugin, record.job, attempt)
            record.apply(plugin, update)
            verdicts[plugin] = update.verdict
        for plugin, verdict in verdicts.items():
            if isinstance(verdict, Failure):
                record.log(f"Plugin {plugin} failed the attempt.")
                return verdict
        for plugin, verdict in verdicts.items():
            if isinstance(verdict, Retry):
                cause = f"the error {attempt.error.kind}" if attempt.error else "this answer"
                return self._accept(plugin, verdict, cause)
        checks = {plugin: check for plugin, check in verdicts.items() if isinstance(check, Check)}
        return attempt.error or checks

    def _run_checks(self, checks: Checks) -> Failure | Retry | None:
        """The first that does not pass decides."""
        for plugin, check in checks.items():
            verdict = run_check(self._runner, plugin, check)
            if isinstance(verdict, Retry):
                return self._accept(plugin, verdict, f"the check {check.key}")
            if verdict:
                return verdict
        return None

    def _accept(self, plugin: str, retry: Retry, cause: str) -> Retry:
        if retry.target and retry.target.agent not in self._engine.load_plugins().plugins.agents:
            raise Refused(
                f"Plugin {plugin} asked to retry with {retry.target.agent!r}, which is "
                "no installed agent. It should take its Target from host.route."
            )
        how = f"follow-up: {retry.prompt}" if retry.prompt else "retry."
        self._record.log(f"After {cause}, plugin {plugin} asked for a {how}")
        return retry

    def _complete(self) -> Failure | None:
        record = self._record
        for plugin in record.plugins_with("complete_job"):
            update = self._stopper.call(self._engine.hooks.complete_job, plugin, record.job)
            record.apply(plugin, update)
            if isinstance(update.verdict, Failure):
                return update.verdict
        return None

    def _abandon(self, trouble: Exception) -> Failure:
        """Something of ours failed. Leave nothing running that nobody watches."""
        if self._engine.store.was_removed():
            raise StoreRemoved from trouble
        self._stopper.stop_everything(self._last_agent() if self._record.job.attempts else None)
        if isinstance(trouble, Refused):
            return Failure("agent", str(trouble))
        with redirect_stderr(io.StringIO()) as traceback:
            sys.excepthook(type(trouble), trouble, trouble.__traceback__)
        with suppress(OSError):
            print(self._record.secrets.redact(traceback.getvalue()), file=sys.stderr, flush=True)
        return Failure(
            "lost",
            f"The job could not be recorded, and was stopped: {describe(trouble)}. "
            f"Check the free space and the permissions in {self._engine.state_dir}.",
        )
