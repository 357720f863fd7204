import pytest


@pytest.fixture
def hook(repo):
    def hook(name, script, git_dir=".git"):
        (file := repo / git_dir / "hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    return hook
