"""The shortest real Claude Code turn, bare and through ai-cli, against the scripted model.

scripts/sandbox python -m benchmarks.real_turn
"""

from pathlib import Path
from statistics import median

from aicli_plugin_demo.scripted import ScriptedModel
from benchmarks.subject import OURS, Server, milliseconds
from tests.rig import clis, direct
from tests.rig.dialects import DIALECTS

ROUNDS = 25


def main() -> None:
    home = Path.home() / "user"
    folder = home / "work"
    folder.mkdir(parents=True)
    with ScriptedModel(dialects=DIALECTS) as model:
        env = clis.configure(home, model) | {"AI_CLI_BREAKER_DUP_LIMIT": "1000"}
        with Server(OURS.server, env) as server:

            def bare() -> None:
                direct.run("claude", "hello", folder, env).check_returncode()

            def ours() -> None:
                result = server.call(
                    "run", workFolder=str(folder), model="claude", prompt="hello", wait=50
                )
                assert result["status"] == "completed", result

            _warm_up, *samples = [
                (milliseconds(ours), milliseconds(bare)) for _ in range(ROUNDS + 1)
            ]
    through, alone = (median(column) for column in zip(*samples, strict=True))
    print(f"through ai-cli {through:.0f} ms, bare {alone:.0f} ms, ratio {through / alone:.2f}x")


if __name__ == "__main__":
    main()
