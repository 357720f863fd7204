"""Run many jobs from several clients while killing processes at random, then audit the jobs.

    python scripts/chaos.py --seed 1
    python scripts/chaos.py --jobs 100 --sabotage assume-success   # must report violations

The seed fixes the jobs and the choice of blows; the scheduler decides where the blows land. Only
its own clients and the processes of its own scratch state folder are signalled. POSIX only.
"""

import argparse
import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import psutil

from aicli_core.api import Client, Job, Message, Refused
from aicli_core.engine.host import engine_of
from aicli_core.model.job_marker import VARIABLE, JobMarker
from aicli_core.testing import install_plugin, install_standin

CHECKOUT = Path(__file__).parent.parent
MAX_CONCURRENT = 8
JOBS_IN_FLIGHT = 2  # for each client, so that about half of all jobs are queued
JOBS_PER_BLOW = 3
BLOWS = {
    "client": 22,
    "supervisor": 26,
    "relay": 10,
    "holder": 8,
    "newest": 15,
    "agent": 12,
    "job": 6,
    "everything": 1,
}
ROLES = {
    ".supervisor queue": "holder",
    ".supervisor sweep": "sweeper",
    ".supervisor job": "supervisor",
    "system.relay": "relay",
    "standin_agent": "agent",
    "magpie.py": "agent",
}
ENDINGS = {"succeed": 76, "fail": 8, "crash": 4, "hang": 12}

# Each breaks the engine in one way, to show that the audit notices.
SABOTAGE = {
    "assume-success": "attempt.judge = lambda *_, **__: None",
    "run-again": """
def again(self):
    self._record.job = replace(self._record.job, attempts=())
    return self._run()
lifecycle.Supervisor._take_over = again
""",
    "no-recovery": "leases.recover = lambda *_: None",
    "drop-output": "attempt.Recorder.read_to_end = lambda _: None",
    "spare-children": "attempt.Stopper.stop_processes = lambda me, p=None: p and me.stop_group(p)",
    "give-up": """
take_over = lifecycle.Supervisor._take_over
lifecycle.Supervisor._take_over = lambda self: take_over(self) or lifecycle.LOST
""",
    "drop-messages": "record.Inbox.waiting = lambda *_: []",
    "ignore-queue": "queue._can_start_now = lambda *_: True",
}
SABOTEUR = """
from msgspec.structs import replace
from aicli_core.engine import leases, queue
from aicli_core.supervisor import attempt, lifecycle, record
"""

# The agent keeps a ledger of its own, which the engine never sees.
AGENT = """
import subprocess
ledger = open(name, "a", buffering=1)
print("started", file=ledger)
if ending == "hang":
    stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(3600)"
    subprocess.Popen([sys.executable, "-S", "-c", stubborn], start_new_session=True)
for step in range(steps):
    say(f"{name} says {step} \\u8a9e")
    print("said", file=ledger)
    time.sleep(pause)
if ending == "hang":
    time.sleep(3600)
if ending == "crash":
    os._exit(3)
if ending == "fail":
    fail() if "fail" in dir() else os._exit(1)
print("finished", file=ledger)
"""


@dataclass
class Plan:
    name: str
    ending: str
    steps: int
    pause: float
    kill_after: float | None
    verify: bool
    follows: bool  # runs after the same client's previous job
    model: str
    send_after: float | None

    @classmethod
    def draw(cls, seed: int, index: int) -> "Plan":
        dice = random.Random(f"{seed} {index}")
        [ending] = dice.choices(list(ENDINGS), list(ENDINGS.values()))
        killed = ending == "hang" or dice.random() < 0.05
        verify = dice.random() < 0.15
        sends = not verify and ending != "hang" and dice.random() < 0.4
        return cls(
            f"job-{index}",
            ending,
            steps=dice.randint(1, 6),
            pause=dice.uniform(0, 0.2),
            kill_after=dice.uniform(0, 3) if killed else None,
            verify=verify,
            follows=(follows := dice.random() < 0.2),
            # The steerable toy cannot tell what comes before a prompt from its script.
            model="magpie" if not (follows or verify) and dice.random() < 0.4 else "standin",
            send_after=dice.uniform(0, 0.8) if sends else None,
        )

    @property
    def prompt(self) -> str:
        values = (self.name, self.ending, self.steps, self.pause)
        return f"name, ending, steps, pause = {values!r}{AGENT}"

    @property
    def message(self) -> str:
        """It ends up in heard.txt, where the steerable toy puts all that it is told."""
        noting = f'print("{self.name}!", file=open("heard.txt", "a"), flush=True)'
        return f'{noting if self.model == "standin" else repr(f"{self.name}!")}; say("heard")'


def note(root: Path, journal: str, *entry: object) -> None:
    with (root / journal).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def notes(root: Path, journal: str) -> list[Any]:
    return [json.loads(line) for line in lines_of(root / journal)]


def lines_of(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def job_processes(root: Path) -> Iterator[tuple[int, str, psutil.Process]]:
    """The job (for a holder, its id), role and process of all that this run has alive."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            marker = JobMarker.parse(process.environ().get(VARIABLE))
            if marker and marker.state_dir == str(root / "state"):
                command = " ".join(process.cmdline())
                role = next((role for sign, role in ROLES.items() if sign in command), "child")
                yield int(command.split()[-1]) if role == "holder" else marker.pid, role, process


def be_client(root: Path, plans: list[Plan]) -> None:
    """Run these jobs. A replacement for a killed client goes on from what the store has."""
    client = Client()
    in_flight: list[int] = []
    previous: list[int] = []

    def collect(most: int) -> None:
        while len(in_flight) > most:
            for result in client.wait(in_flight, mode="any", timeout=0):
                if result["status"] in ("completed", "failed"):
                    note(root, "seen", result["pid"], outcome_of(result))
                    in_flight.remove(result["pid"])

    for plan in plans:
        if stored := engine_of(client.host).store.named(plan.name):
            pid = min(stored)
            if client.find(pid).ended:
                continue
        else:
            pid = client.run(
                plan.prompt,
                work_folder=root / "work",
                model=plan.model,
                name=plan.name,
                after=previous if plan.follows else [],
                verify=f"sleep 0.1; echo verified >> {plan.name}" if plan.verify else None,
            )["pid"]
            note(root, "accepted", plan.name, pid)
            if plan.send_after is not None:
                client.await_jobs([pid], plan.send_after)
                with suppress(Refused):  # a successor can begin no turn
                    sent = client.send(pid, plan.message)
                    note(root, "sent", plan.name, [sent["pid"], sent["delivery"]])
        in_flight.append(pid)
        previous = [pid]
        if plan.kill_after is not None:
            client.await_jobs([pid], plan.kill_after)
            reply = client.kill_process(pid)
            left = [role for job, role, _ in job_processes(root) if job == pid]
            note(root, "killed", pid, reply["status"], set(left) <= {"supervisor", "holder"})
        collect(JOBS_IN_FLIGHT - 1)
    collect(0)


def outcome_of(result: Any) -> str:
    return str(result["error"]["kind"] if "error" in result else result["status"])


class Storm:
    """Keeps the clients going, and deals the blows."""

    def __init__(self, root: Path, arguments: argparse.Namespace) -> None:
        self.root = root
        self.arguments = arguments
        self.dice = random.Random(arguments.seed)
        self.clients = {number: self._start(number) for number in range(arguments.clients)}
        self.victims: Counter[str] = Counter()
        self.hit: set[int] = set()
        self.dead_holders: set[int] = set()

    def _start(self, number: int) -> subprocess.Popen[bytes]:
        role = ["--client", str(number), "--root", str(self.root)]
        env = os.environ | {"CHAOS_GROUP": str(number % 3)}  # so that there are several holders
        return subprocess.Popen([sys.executable, __file__, *sys.argv[1:], *role], env=env)

    def rage(self) -> Iterator[str]:
        """Blows are paced by progress, so a slow machine gets as many as a quick one."""
        blows, progress, progressed_at = 0, 0, time.monotonic()
        while self.clients:
            time.sleep(self.dice.uniform(0.01, 0.15))
            if (accepted := len(lines_of(self.root / "accepted"))) > progress:
                progress, progressed_at = accepted, time.monotonic()
            if time.monotonic() - progressed_at > self.arguments.patience:
                yield f"stuck: no client got further in {self.arguments.patience} s"
                return
            if blows * JOBS_PER_BLOW < progress:
                blows += self._strike(*self.dice.choices(list(BLOWS), list(BLOWS.values())))
            for number, client in list(self.clients.items()):
                if client.poll() == -9:
                    self.clients[number] = self._start(number)
                elif client.returncode is not None:
                    del self.clients[number]
                    if client.returncode:
                        yield f"client error: client {number} exited with {client.returncode}"

    def _strike(self, blow: str) -> bool:
        before = self.victims.total()
        alive = [] if blow == "client" else list(job_processes(self.root))
        targets = [entry for entry in alive if entry[1] != "child"]
        if blow in ("supervisor", "relay", "holder", "agent"):
            targets = self._one([entry for entry in targets if entry[1] == blow])
        elif blow == "newest":  # most of the narrow windows are at a job's start
            targets = sorted(targets, key=lambda entry: entry[2].pid)[-1:]
        elif blow == "job":
            chosen = self._one([job for job, role, _ in targets if role == "agent"])
            targets = [entry for entry in targets if entry[0] in chosen]
        for job, role, process in targets:
            with suppress(psutil.Error):
                process.kill()
                self.victims[role] += 1
                (self.dead_holders if role == "holder" else self.hit).add(job)
        if blow in ("client", "everything"):
            clients = list(self.clients.values())
            for client in clients if blow == "everything" else self._one(clients):
                client.kill()
                self.victims["client"] += 1
        return self.victims.total() > before

    def disturbed(self) -> set[int]:
        """The jobs that were hit, and those that were still with a holder when it died."""
        query = "SELECT pid, holder FROM jobs WHERE holder NOT NULL"
        held = engine_of(Client().host).store.execute(query).fetchall()
        # A holder has its first job's pid. If that job's client died in `run`, it never started.
        accepted = {pid for _, pid in notes(self.root, "accepted")}
        gone = self.dead_holders | {holder for _, holder in held if holder not in accepted}
        return self.hit | {pid for pid, holder in held if holder in gone}

    def _one(self, choices: list[Any]) -> list[Any]:
        return [self.dice.choice(choices)] if choices else []

    def calm(self) -> None:
        for client in self.clients.values():
            client.kill()
            client.wait()


def audit(root: Path, plans: list[Plan], hit: set[int], jobs: list[Job]) -> Iterator[str]:
    client = Client()
    by_name = {job.request.name: job for job in jobs if not job.previous}
    outcomes = {job.pid: outcome_of(client.get_result(job.pid)) for job in jobs}
    accepted = dict(notes(root, "accepted"))
    for plan in plans:
        job = by_name.get(plan.name)
        if job is None or accepted.get(plan.name, job.pid) != job.pid:
            yield f"missing: {plan.name} is not in the store"
            continue
        disturbed = job.pid in hit or plan.name not in accepted
        for violation in audit_job(client, plan, job, outcomes, disturbed):
            yield f"{violation} ({plan.name}, pid {job.pid}, {outcomes[job.pid]})"
    yield from audit_messages(root, plans, {job.pid: job for job in jobs})
    for pid, seen in notes(root, "seen"):
        if outcomes.get(pid) != seen:
            yield f"outcome changed: job {pid} was {seen}, and is {outcomes.get(pid)}"
    for pid, status, gone in notes(root, "killed"):
        if status == "running" or not gone:
            yield f"survived kill: job {pid} had processes when kill replied {status!r}"
    if complaints := lines_of(client.host.state_dir / "holders.log"):
        yield f"crash: a holder printed {complaints[-8:]}"
    spans = [(job.started, job.ended) for job in jobs if job.started and job.ended]
    edges = sorted(edge for start, end in spans for edge in ((start, 1), (end, -1)))
    if (most := max(accumulate(step for _, step in edges), default=0)) > MAX_CONCURRENT:
        yield f"over the cap: {most} jobs ran at once"
    with closing(sqlite3.connect(client.host.state_dir / "jobs.db")) as db:
        if (report := db.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
            yield f"corrupt store: {report}"


def audit_messages(root: Path, plans: list[Plan], jobs: dict[int, Job]) -> Iterator[str]:
    sent, heard = dict(notes(root, "sent")), "".join(lines_of(root / "work" / "heard.txt"))
    for plan in plans:
        if (times := heard.count(f"{plan.name}!")) > 1:
            yield f"message twice: for {plan.name}"
        if plan.name in sent and not times:
            pid, delivery = sent[plan.name]
            if not (jobs[pid].error if delivery == "follow_up" else jobs[pid].undelivered):
                yield f"message lost: it was {delivery} for job {pid}, which does not say so"


def audit_job(
    client: Client, plan: Plan, job: Job, outcomes: dict[int, str], disturbed: bool
) -> Iterator[str]:
    outcome = outcomes[job.pid]
    ledger = Counter(lines_of(Path(job.workdir, plan.name)))
    may_start = all(outcomes[pid] == "completed" for pid in job.request.after)
    if job.ended is None:
        yield "stuck: it never ended"
        return
    if ledger["started"] > 1 or ledger["verified"] > 1:
        yield "ran twice: its agent or its check"
    if ledger and not may_start:
        yield "ran early: a job that it follows did not complete"
    if outcome == "completed" and not (ledger["finished"] and ledger["verified"] >= plan.verify):
        yield "false success: its agent or its check did not finish"

    allowed = {"completed" if plan.ending == "succeed" else "agent"} if may_start else set()
    allowed |= set() if may_start else {"dependency"}
    allowed |= set() if plan.kill_after is None else {"killed"}
    allowed |= {"lost", "agent"} if disturbed else set()
    if outcome not in allowed:
        yield f"wrong outcome: expected one of {sorted(allowed)}"
    if outcome == "lost" and not (plan.verify or job.undelivered) and job.attempts:
        printed = client.host.files(job.pid).stdout.read_bytes()[job.attempts[-1].stdout_start :]
        if printed.endswith((b'"Outcome"}\n', b'"idle"}\n')):
            yield "needlessly lost: its agent finished, and no step was left"

    said = [event.text for event, _ in client.host.events(job) if isinstance(event, Message)]
    answers = ["".join(said[-1:]), *([""] if len(job.attempts) > 1 else [])]
    said = [text for text in said if text != "heard"]
    counts = (ledger["said"], ledger["said"] + 1)  # it may have died between saying and noting
    expected = [f"{plan.name} says {step} 語" for step in range(len(said))]
    if len(said) not in counts or said != expected or client.host.answer(job) not in answers:
        yield f"lost output: it said {ledger['said']} things, and the log has {said}"
    log = lines_of(client.host.files(job.pid).supervisor_log)
    if complaints := [line for line in log if not re.match(r"\d{4}-\d\d-\d\dT", line)]:
        yield f"crash: a supervisor printed {complaints[-8:]}"


def isolate(root: Path, sabotage: str | None) -> None:
    for folder in ("config", "work", "saboteur"):
        (root / folder).mkdir()
    # The agents keep their ledger outside the work folder.
    settings = {"maxConcurrent": MAX_CONCURRENT, "defaultAccess": "full"}
    (root / "config" / "config.json").write_text(json.dumps(settings))
    if sabotage:
        (root / "saboteur" / "sitecustomize.py").write_text(SABOTEUR + SABOTAGE[sabotage])
    install_standin(root / "site")
    install_magpie(root)
    path = [str(root / "saboteur"), str(root / "site"), os.environ.get("PYTHONPATH")]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        HOME=str(root),
        AI_CLI_STATE_DIR=str(root / "state"),
        AI_CLI_CONFIG_DIR=str(root / "config"),
        AI_CLI_BREAKER_DISABLED="true",
        PYTHONPATH=os.pathsep.join(filter(None, path)),
    )


def install_magpie(root: Path) -> None:
    """The steerable plugin that the manual shows, and the toy CLI that the tests give it."""
    manual = (CHECKOUT / "docs/plugins.md").read_text()
    [source] = (it for it in re.findall(r"(?ms)^```python\n(.*?)^```", manual) if "magpie" in it)
    install_plugin(root / "site", "magpie", source)
    toy = (CHECKOUT / "tests/supervisor/magpie.py").read_text()
    (program := root / "magpie.py").write_text(f"#!{sys.executable} -S\n{toy}")
    program.chmod(0o755)
    os.environ["MAGPIE_CLI_NAME"] = str(program)


def leftovers(root: Path) -> list[str]:
    """A supervisor gets a moment to exit after its last write."""
    deadline = time.monotonic() + 10
    while (left := list(job_processes(root))) and time.monotonic() < deadline:
        time.sleep(0.2)
    return [f"process left: a {role} of job {job}" for job, role, _ in left]


def conduct(arguments: argparse.Namespace, plans: list[Plan]) -> int:
    root = Path(tempfile.mkdtemp(prefix="aicli-chaos-")).resolve()
    isolate(root, arguments.sabotage)
    began = time.monotonic()
    storm = Storm(root, arguments)
    try:
        violations = list(storm.rage())
        storm.calm()
        if follow_ups := [job.pid for job in Client().host.unfinished_jobs() if job.previous]:
            Client().await_jobs(follow_ups, arguments.patience)
        jobs = engine_of(Client().host).store.listing(None, None, 2 * len(plans))
        violations += leftovers(root)
        violations += audit(root, plans, storm.disturbed(), jobs)
    finally:
        storm.calm()
        while left := list(job_processes(root)):
            for _, _, process in left:
                with suppress(psutil.Error):
                    process.kill()
    figures = {
        "seed": arguments.seed,
        "jobs": len(jobs),
        "seconds": round(time.monotonic() - began),
        "sigkills": storm.victims,
        "takeovers": sum(job.takeovers for job in jobs),
        "withAfter": sum(bool(job.request.after) for job in jobs),
        "killCalls": len(notes(root, "killed")),
        "messages": Counter(delivery for _, (_, delivery) in notes(root, "sent")),
        "undelivered": sum(len(job.undelivered) for job in jobs),
        "outcomes": Counter(job.error.kind if job.error else job.status for job in jobs),
        "violations": Counter(violation.partition(":")[0] for violation in violations),
    }
    print(*violations[:20], json.dumps(figures), sep="\n")
    if violations and not arguments.sabotage:
        print(f"The evidence is kept in {root}.")
    else:
        shutil.rmtree(root)
    return int(bool(violations))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--patience", type=int, default=90, help="seconds without a new job")
    parser.add_argument("--sabotage", choices=SABOTAGE)
    parser.add_argument("--client", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--root", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    plans = [Plan.draw(arguments.seed, index) for index in range(arguments.jobs)]
    if arguments.client is None:
        sys.exit(conduct(arguments, plans))
    be_client(arguments.root, plans[arguments.client :: arguments.clients])


if __name__ == "__main__":
    main()
