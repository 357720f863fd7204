"""The Job that holds one worker. Nothing of the job is in it: that all goes over stdin."""

import math
from typing import Any

from aicli_core.api import Refused
from aicli_plugin_kubernetes.settings import DAY_SEC, Settings
from aicli_plugin_kubernetes.template import Json, read_template

LABEL = "ai-cli/job"
CONTAINER = "worker"
_HOME = "/ai-cli"
_PENDING_SEC = DAY_SEC  # a Job's own deadline counts this time too
_UNLIMITED_JOB_SEC = 7 * DAY_SEC
_REQUESTS = {"requests": {"cpu": "500m", "memory": "1Gi"}}  # or one node would take them all

# What tells two entries of a list apart, as Kubernetes has it. Other lists are replaced whole.
_IDENTITY = {"env": "name", "volumes": "name", "volumeMounts": "mountPath", "tolerations": "key"}
_METADATA = {
    "annotations": {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
}
_POD = {
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "terminationGracePeriodSeconds": 5,
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "runAsGroup": 1000,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
    # Without these, a Pod on a dead node is called Running for five minutes.
    "tolerations": [
        {
            "key": f"node.kubernetes.io/{trouble}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 30,
        }
        for trouble in ("unreachable", "not-ready")
    ],
    "volumes": [{"name": "ai-cli", "emptyDir": {}}],
}
_CONFINED = {
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
}
_WORKER = _CONFINED | {
    "env": [{"name": "HOME", "value": _HOME}],
    "volumeMounts": [{"name": "ai-cli", "mountPath": _HOME}],
    "terminationMessagePolicy": "FallbackToLogsOnError",
}


def job_manifest(key: str, timeout: float, settings: Settings) -> Json:
    template = read_template(settings.pod_template)
    labels = {LABEL: key, "app.kubernetes.io/managed-by": "ai-cli"}
    given = {name: (template.metadata or {}).get(name) or {} for name in ("labels", "annotations")}
    running = math.ceil(min(timeout or _UNLIMITED_JOB_SEC, 365 * DAY_SEC))
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": key, "labels": _merged(given["labels"], labels)},
        "spec": {
            "backoffLimit": 0,
            # The worker leaves by itself. This is for one that hangs, or is never placed.
            "activeDeadlineSeconds": _PENDING_SEC + running + settings.keep_sec,
            "ttlSecondsAfterFinished": settings.keep_sec,
            "template": {
                "metadata": _merged(_merged(_METADATA, given), {"labels": labels}),
                "spec": _pod(template.spec or {}, settings),
            },
        },
    }


def _pod(given: Json, settings: Settings) -> Json:
    [container] = given.get("containers") or [{}]
    if not (image := settings.image or container.get("image")):
        raise Refused("Give the pool, or its podTemplate's container, an `image`.")
    worker: Json = _merged(_WORKER, container) | {
        "name": CONTAINER,
        "image": image,
        "command": ["ai-cli", "worker", f"--stay={settings.keep_sec}"],
        "resources": container.get("resources") or _REQUESTS,
    }
    pod: Json = _merged(_POD, given)
    return pod | {
        "restartPolicy": "Never",
        "containers": [worker],
        "initContainers": [_merged(_CONFINED, it) for it in given.get("initContainers") or ()],
    }


def _merged(ours: Any, theirs: Any, field: str = "") -> Any:
    """Theirs wins, and a wrong type is left for the cluster to name.

    Their null removes a plain value of ours, but no section: in YAML, a bare `env:` is null too.
    """
    if theirs is None and isinstance(ours, dict | list):
        return ours
    if isinstance(ours, dict) and isinstance(theirs, dict):
        both = ours | {name: _merged(ours.get(name), it, name) for name, it in theirs.items()}
        return {name: it for name, it in both.items() if it is not None}
    if isinstance(ours, list) and isinstance(theirs, list) and (key := _IDENTITY.get(field)):
        taken = [it.get(key) for it in theirs if isinstance(it, dict)]
        return [it for it in ours if it[key] not in taken] + theirs
    return theirs
