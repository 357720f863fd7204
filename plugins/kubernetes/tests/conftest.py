import subprocess

import pytest


@pytest.fixture
def repo(folder):
    (folder / "a.txt").write_text("one\n")
    commit = "git -c user.name=Test -c user.email=test@localhost commit -qm First"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, cwd=folder, check=True)
    return folder
