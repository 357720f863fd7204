"""The pool: make a Job, watch its Pod, reach into it, and delete it."""

import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from aicli_core.api import Pool, Refused, WorkerState
from aicli_plugin_kubernetes import status
from aicli_plugin_kubernetes.kubectl import Failed, Kubectl
from aicli_plugin_kubernetes.manifest import CONTAINER, LABEL, job_manifest
from aicli_plugin_kubernetes.settings import Settings
from aicli_plugin_kubernetes.template import Json

USUAL_START_SEC = 3  # only a Pod that takes longer is worth a look at the events
FAILING_SEC = 600  # for an image or a Secret that may yet turn up
RIGHTS = (
    "create jobs.batch",
    "list jobs.batch",
    "delete jobs.batch",
    "get pods",
    "list pods",
    "create pods --subresource=exec",
    "list events",
)


class Cluster(Pool):
    is_sandbox = True

    def __init__(self, settings: Settings) -> None:
        self._settings, self._kubectl = settings, Kubectl(settings)
        # The cluster says when a worker is dead. Silence is more likely our own network or login.
        self.unreachable_sec = settings.keep_sec
        self._over_quota: dict[str, Json] = {}  # the Jobs that there was no room for
        self._pods: dict[str, str] = {}
        self._since: dict[tuple[str, str], float] = {}

    def acquire(self, key: str, timeout: float) -> None:
        self._create(key, job_manifest(key, timeout, self._settings))

    def state(self, key: str) -> WorkerState:
        if key in self._over_quota and (full := self._create(key, self._over_quota[key])):
            return full
        listed = self._kubectl.items("jobs.batch,pods", f"--selector={LABEL}={key}")
        job, pod = ({it["kind"]: it for it in listed}.get(kind) for kind in ("Job", "Pod"))
        state = status.state_of(job, pod)
        if pod:
            self._pods[key] = pod["metadata"]["name"]
        if state.detail.startswith(status.FAILING) and self._lasted(key, "failing") > FAILING_SEC:
            return WorkerState("dead", state.detail)
        is_vague = state in (status.UNMADE, status.STARTING)
        if is_vague and (subject := pod or job) and self._lasted(key, "vague") >= USUAL_START_SEC:
            return status.explained(state, it) if (it := self._warning(subject)) else state
        return state

    def command(self, key: str) -> list[str]:
        target = f"pod/{self._pods[key]}" if key in self._pods else f"job/{key}"
        options = ("--stdin", f"--container={CONTAINER}")
        return self._kubectl.argv("exec", *options, target, "--", "ai-cli", "worker")

    def release(self, key: str) -> None:
        self._kubectl.run("delete", f"jobs.batch/{key}", "--ignore-not-found", "--wait=false")

    def problems(self) -> list[str]:
        manifest = job_manifest("aicli-doctor", 0, self._settings)
        with ThreadPoolExecutor() as threads:
            rights = zip(RIGHTS, threads.map(self._kubectl.may, RIGHTS), strict=True)
            if lacking := [right for right, may in rights if not may]:
                return [
                    f"In the namespace {self._settings.namespace} you may not: "
                    f"{', '.join(lacking)}. Have plugins/kubernetes/role.yaml bound to you."
                ]
        try:
            warnings = self._submit(manifest, "--dry-run=server")
        except Failed as error:
            return [] if status.is_over_quota(str(error)) else [_refusal(error)]
        return [f"{it}. Correct the podTemplate." for it in warnings]

    def _create(self, key: str, manifest: Json) -> WorkerState | None:
        """Gives a state if the Job has to wait for room in a quota."""
        try:
            self._submit(manifest)
        except Failed as error:
            if status.is_over_quota(str(error)):
                self._over_quota[key] = manifest
                return status.explained(status.UNMADE, str(error))
            if error.is_lasting:
                raise Refused(_refusal(error)) from None
            if "(AlreadyExists)" not in str(error):
                raise
        self._over_quota.pop(key, None)
        return None

    def _submit(self, manifest: Json, *options: str) -> list[str]:
        arguments = ("create", "--filename=-", "--validate=strict", *options)
        return self._kubectl.run(*arguments, stdin=msgspec.json.encode(manifest)).warnings

    def _warning(self, subject: Json) -> str | None:
        about = f"--field-selector=type=Warning,involvedObject.uid={subject['metadata']['uid']}"
        events = self._kubectl.items("events", about)
        events.sort(key=lambda it: it.get("lastTimestamp") or "")
        # Once a Pod has a node, it is old news that it had none.
        messages = [it.get("message") for it in events if it.get("reason") != "FailedScheduling"]
        return messages[-1] if messages else None

    def _lasted(self, key: str, what: str) -> float:
        now = time.monotonic()
        return now - self._since.setdefault((key, what), now)


def _refusal(error: Failed) -> str:
    return f"Kubernetes refuses the Job: {error}. Correct the pool's settings or its podTemplate."
