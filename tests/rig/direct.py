"""Run a real CLI with full access and without ai-cli, to check the rig and record streams."""

import subprocess
from pathlib import Path

COMMANDS = {
    "claude": "claude -p --output-format stream-json --verbose --permission-mode bypassPermissions",
    "codex": "codex exec --json --skip-git-repo-check -s danger-full-access",
    "gemini": "gemini -o stream-json --skip-trust -y",
    "opencode": "opencode run --format json --auto",
}
RESUME = {
    "claude": "--resume {}",
    "codex": "resume {} -",
    "gemini": "-r {}",
    "opencode": "--session {}",
}


def run(
    agent: str,
    prompt: str,
    cwd: Path,
    env: dict[str, str],
    session: str | None = None,
    timeout: float = 100,
) -> subprocess.CompletedProcess[str]:
    argv = COMMANDS[agent].split()
    if session:
        argv += RESUME[agent].format(session).split()
    return subprocess.run(
        argv, input=prompt, cwd=cwd, env=env, capture_output=True, encoding="utf-8", timeout=timeout
    )
