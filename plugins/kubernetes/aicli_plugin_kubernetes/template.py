"""Read the user's `podTemplate`. The cluster checks its fields; this checks what ai-cli needs."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from aicli_core.api import Refused
from aicli_plugin_kubernetes.kubectl import Failed, as_json

Json = dict[str, Any]


class Template(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    api_version: Literal["v1"] = "v1"
    kind: Literal["Pod"] = "Pod"
    metadata: Json | None = None
    spec: Json | None = None
    status: Json | None = None  # `kubectl run --dry-run=client -o yaml` writes one


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[Json] | None = None
    init_containers: list[Json] | None = None
    restart_policy: str | None = None


_SHAPE = "It has to be one Pod, with `apiVersion: v1`, `kind: Pod`, and `metadata` or `spec`."


def read_template(given: str | Json | None) -> Template:
    """From a file's path, or as it stands in the config."""
    name = f"the podTemplate {given}" if isinstance(given, str) else "the pool's podTemplate"
    try:
        if isinstance(given, str):
            template = msgspec.json.decode(as_json(Path(given).read_bytes()), type=Template)
        else:
            template = msgspec.convert(given or {}, Template)
        mistake = _mistake(msgspec.convert(template.spec or {}, _Spec))
    except (Failed, msgspec.ValidationError) as error:
        mistake = f"{error}. {_SHAPE}"
    except msgspec.DecodeError:  # several JSON values
        mistake = _SHAPE
    except OSError as error:
        mistake = f"It cannot be read: {error.strerror}."
    if mistake:
        raise Refused(f"Correct {name}. {mistake}")
    return template


def _mistake(spec: _Spec) -> str | None:
    worker, *others = spec.containers or [{}]
    if others:
        return (
            "It may have one container, as a second would keep the Pod alive. "
            "Move sidecars to `initContainers`, each with `restartPolicy: Always`."
        )
    if worker.get("command") or worker.get("args"):
        return "Remove the container's `command` and `args`: it runs `ai-cli worker`."
    if spec.restart_policy not in (None, "Never"):
        return "Remove its `restartPolicy`: a job is never started twice."
    return None
