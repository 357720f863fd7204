"""Install plugins into a folder, with no installer. That folder then goes on PYTHONPATH."""

import shutil
from collections.abc import Mapping
from pathlib import Path


def install_plugin(site: Path, name: str, source: str, version: str = "1.0") -> Path:
    """Make `source` the module `aicli_NAME`, and the plugin NAME.

    Gives the folder of its metadata. Deleting that uninstalls it.
    """
    metadata = _declare(site, name, version, {name: f"aicli_{name}"})
    (site / f"aicli_{name}.py").write_text(source, "utf-8")
    return metadata


def install_standin(site: Path) -> None:
    """Add the agents `standin` and `understudy`, whose prompts are scripts of what to do."""
    points = {"standin": "aicli_standin", "understudy": "aicli_standin:understudy"}
    _declare(site, "standin", "1.0", points)
    # Copies, so that loading them does not import all of this package.
    shutil.copy(Path(__file__).with_name("standin_plugin.py"), site / "aicli_standin.py")
    shutil.copy(Path(__file__).with_name("standin_agent.py"), site)


def _declare(site: Path, name: str, version: str, entry_points: Mapping[str, str]) -> Path:
    metadata = site / f"aicli_{name}-{version}.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(f"Name: aicli-{name}\nVersion: {version}\n", "utf-8")
    lines = [f"{plugin} = {module}\n" for plugin, module in entry_points.items()]
    (metadata / "entry_points.txt").write_text("".join(["[aicli]\n", *lines]), "utf-8")
    return metadata
