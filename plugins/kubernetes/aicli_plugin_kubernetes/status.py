"""What a Job's and its Pod's status mean for the worker in it."""

import re

from aicli_core.api import WorkerState, one_line
from aicli_plugin_kubernetes.manifest import CONTAINER
from aicli_plugin_kubernetes.template import Json

STARTING = WorkerState("pending", "its Pod is starting")
UNMADE = WorkerState("pending", "its Pod is being made")
FAILING = "its container cannot start"

_NO_SUCH_IMAGE = re.compile(
    r"InvalidImageName|ErrImageNeverPull|not found|manifest unknown|access denied|unauthorized"
    r"|no match for platform",
    re.IGNORECASE,
)
_FORBIDDEN = re.compile(r"is forbidden|is invalid|denied the request")
_FULL = re.compile(r"exceeded quota|status unknown for quota")


def state_of(job: Json | None, pod: Json | None) -> WorkerState:
    if job is None or "deletionTimestamp" in job["metadata"]:
        return _dead("its Kubernetes Job was deleted, or has expired")
    # On a dead node the Pod never finishes terminating, so the Job stays at FailureTarget.
    ended = _condition(job, "FailureTarget", "Failed", "Complete")
    if ended and ended.get("reason") == "DeadlineExceeded":
        return _dead("its Kubernetes Job reached its deadline")
    if pod and (why := _why_ended(pod)):
        return _dead(why)
    if ended:
        return _dead("its Pod was removed")
    return _living(pod) if pod else UNMADE


def explained(state: WorkerState, warning: str) -> WorkerState:
    """Add what the cluster has warned of. A Pod that is not made has no status to say it in."""
    if state is UNMADE and _FORBIDDEN.search(warning) and not is_over_quota(warning):
        return _dead(f"the cluster refuses its Pod: {warning}")
    # Without the Pod's name, which is new at each attempt.
    return _pending(re.sub(r'^.*?"[^"]*" is forbidden: ', "", warning))


def is_over_quota(message: str) -> bool:
    return bool(_FULL.search(message))


def _why_ended(pod: Json) -> str | None:
    status, node = pod.get("status", {}), pod["spec"].get("nodeName")
    if disruption := _condition(pod, "DisruptionTarget"):
        if disruption.get("reason") == "DeletionByTaintManager":
            return f"its node {node} is down, or was tainted"
        if "deletionTimestamp" in pod["metadata"] or status.get("phase") == "Failed":
            return f"its Pod was evicted from {node}: {disruption.get('message', '')}"
    if "deletionTimestamp" in pod["metadata"]:
        return "its Pod was deleted"
    if status.get("phase") == "Failed" and "reason" in status:
        return f"its Pod was ended on {node}: {_words(status)}"
    for name, end in _containers(pod, "terminated"):
        if name == CONTAINER or (status.get("phase") == "Failed" and end["exitCode"]):
            return _why_exited(name, end)
    return "its Pod has ended" if status.get("phase") in ("Failed", "Succeeded") else None


def _why_exited(name: str, end: Json) -> str:
    if end.get("reason") == "OOMKilled":
        return "it ran out of memory. Raise `resources` in the podTemplate"
    if end["exitCode"] == 0:
        return "nobody came for it within `keepSec`"
    if end.get("reason") == "StartError" and name == CONTAINER:
        return f"its image has to have `ai-cli` on the PATH: {end.get('message', '')}"
    return f"its container {name} exited with code {end['exitCode']}: {end.get('message', '')}"


def _living(pod: Json) -> WorkerState:
    if any(name == CONTAINER for name, _ in _containers(pod, "running")):
        return WorkerState("ready", name=f"{pod['metadata']['name']} on {pod['spec']['nodeName']}")
    if unplaced := _condition(pod, "PodScheduled", status="False"):
        # The rest is about preemption, which says the same again.
        return _pending(_words(unplaced).partition(". ")[0])
    for _, waiting in _containers(pod, "waiting"):
        if waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing"):
            if "Image" in waiting["reason"] and _NO_SUCH_IMAGE.search(_words(waiting)):
                return _dead(f"its image cannot be pulled: {_words(waiting)}")
            return _pending(f"{FAILING}: {_words(waiting)}")
    return STARTING


def _condition(resource: Json, *types: str, status: str = "True") -> Json | None:
    conditions = resource.get("status", {}).get("conditions", ())
    return next((it for it in conditions if it["type"] in types and it["status"] == status), None)


def _containers(pod: Json, state: str) -> list[tuple[str, Json]]:
    status = pod.get("status", {})
    every = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    return [(it["name"], it["state"][state]) for it in every if state in it.get("state", {})]


def _words(facts: Json) -> str:
    return ": ".join(facts[key] for key in ("reason", "message") if facts.get(key))


def _pending(detail: str) -> WorkerState:
    return WorkerState("pending", one_line(detail, 600).rstrip(".: "))


def _dead(detail: str) -> WorkerState:
    return WorkerState("dead", one_line(detail, 600).rstrip(".: "))
