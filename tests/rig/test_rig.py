"""Each real CLI follows a script."""

import pytest

from aicli_plugin_demo.scripted import say, shell, write
from tests.rig import direct
from tests.rig.clis import AGENTS


@pytest.mark.real
@pytest.mark.parametrize("agent", AGENTS)
def test_cli_runs_a_command_writes_a_file_and_answers(agent, model, real_env, tmp_path):
    project = tmp_path / "rig-project"
    project.mkdir()
    model.on(
        "do the chores",
        say("Starting.") + shell("echo $((6 * 7)) | tee from-shell"),
        write("from-tool", "written\n"),
        say("chores done"),
    )

    done = direct.run(agent, "do the chores", project, real_env)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "chores done" in done.stdout
    assert (project / "from-shell").read_text() == "42\n"
    assert (project / "from-tool").read_text() == "written\n"
    assert [request.step for request in model.requests] == [0, 1, 2]
    assert model.requests[-1].prompt.strip() == "do the chores"
    assert "42" in model.requests[-1].results[0]
