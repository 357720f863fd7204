"""Real package managers work in the sandbox, and leave a project that works outside it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(300)]

UV = Path(sys.executable).with_name("uv")
PNPM = "npx --yes pnpm@10"
CRATE = "git -C lib add -A && git -C lib -c user.name=t -c user.email=t@t.invalid commit -qm lib"
# By program: what the user has done, what the job does, and what the user does then.
STEPS = {
    "npm": ("echo {} >package.json", "npm install is-odd", "node -e 'require(\"is-odd\")'"),
    "npx": (
        f"echo {{}} >package.json; {PNPM} add is-odd",
        f"{PNPM} add is-even",
        f"{PNPM} install --frozen-lockfile && {PNPM} add is-number",
    ),
    "python3": ("", "python3 -m venv v && v/bin/pip install six", "v/bin/python -c 'import six'"),
    str(UV): (
        f"{UV} init --bare --python {sys.executable}",
        f"{UV} add idna && {UV} sync && {UV} tool run pyflakes --version",
        ".venv/bin/python -c 'import idna'",
    ),
    "cargo": (
        f"cargo new --lib lib && {CRATE} && cargo new app",
        'cd app && cargo add --git "file://$PWD/../lib" && cargo build',
        "app/target/debug/app",
    ),
}
RUSTUP_HOME = Path.home() / ".rustup"


@pytest.mark.parametrize("program", STEPS, ids=lambda program: Path(program).name)
def test_it_installs(program, shell, folder, monkeypatch):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    if RUSTUP_HOME.exists():
        monkeypatch.setenv("RUSTUP_HOME", str(RUSTUP_HOME))
    before, inside, after = STEPS[program]
    subprocess.run(before, shell=True, cwd=folder, check=True)
    result = shell(f"{inside} && echo installed")
    assert result["output"].endswith("installed\n") and "warnings" not in result, result
    subprocess.run(after, shell=True, cwd=folder, check=True)
