"""The shortest real Claude Code turn, bare and through ai-cli, against the scripted model.

scripts/sandbox python -m benchmarks.real_turn
"""

from functools import partial
from pathlib import Path

from aicli_plugin_demo.scripted import ScriptedModel
from benchmarks.subject import OURS, Server, medians_in_turns, milliseconds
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

            samplers = [partial(milliseconds, work) for work in (ours, bare)]
            through, alone = medians_in_turns(samplers, ROUNDS)
    print(f"through ai-cli {through:.0f} ms, bare {alone:.0f} ms, ratio {through / alone:.2f}x")


if __name__ == "__main__":
    main()
