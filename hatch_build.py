"""Make the root distribution depend on the core and on every plugin in this repository."""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class FirstParty(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        manifests = [root / "aicli_core/pyproject.toml", *root.glob("plugins/*/pyproject.toml")]
        metadata["dependencies"] = sorted(map(_requirement, manifests))


def _requirement(manifest: Path) -> str:
    project = tomllib.loads(manifest.read_text("utf-8"))["project"]
    # pip knows no workspaces, so it is given paths. Everything else gets an exact pin.
    if "PIP_BUILD_TRACKER" in os.environ:
        return f"{project['name']} @ {manifest.parent.as_uri()}"
    return f"{project['name']}=={project['version']}"
