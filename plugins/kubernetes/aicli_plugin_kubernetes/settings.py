"""A Kubernetes pool's entry in `config.json`."""

import os
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from aicli_core.api import Host, Refused

DAY_SEC = 86400
Name = Annotated[str, msgspec.Meta(min_length=1)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    # Required, or `kubectl config use-context` would send the queued jobs to another cluster.
    context: Name
    namespace: Name
    image: Name | None = None
    pod_template: Name | dict[str, Any] | None = None
    kubeconfig: Name | None = None
    keep_sec: Annotated[int, msgspec.Meta(ge=1, le=365 * DAY_SEC)] = DAY_SEC


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    kubernetes: Settings


def read_settings(entry: dict[str, Any], host: Host) -> Settings:
    """Its paths are made absolute, from the config folder."""
    try:
        settings = msgspec.convert(entry, _Entry).kubernetes
    except msgspec.ValidationError as error:
        raise Refused(
            f"{error}. `kubernetes` takes `context` (see `kubectl config get-contexts`), "
            "`namespace` and `image`, and optionally `podTemplate`, `kubeconfig` and `keepSec`."
        ) from None
    if not (settings.image or settings.pod_template):
        raise Refused("Give an `image` that has ai-cli, git and the agents.")
    paths = {
        name: str(host.config_file("config.json").parent / os.path.expanduser(path))
        for name in ("pod_template", "kubeconfig")
        if isinstance(path := getattr(settings, name), str)
    }
    return replace(settings, **paths)
