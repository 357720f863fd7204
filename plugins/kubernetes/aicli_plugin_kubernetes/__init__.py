"""A pool on Kubernetes: one Job for each of ours, made with the user's own `kubectl`."""

from typing import Any

from aicli_core.api import Host, Pool, hookimpl


@hookimpl
def open_pool(settings: dict[str, Any], host: Host) -> Pool | None:
    if "kubernetes" not in settings:
        return None
    from aicli_plugin_kubernetes.cluster import Cluster
    from aicli_plugin_kubernetes.settings import read_settings

    return Cluster(read_settings(settings, host))
