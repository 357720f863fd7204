"""`attach`, `dirs` and `agent_args`."""

import os

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer
from aicli_core.testing.mcp_client import call, mcp_server

PNG = b"\x89PNG\r\n\x1a\n\0pixels"
DESCRIBE = """
given = launch["attachments"]
say(repr([(it["name"], it["media_type"], Path(it["path"]).read_bytes()) for it in given]))
"""


@pytest.fixture
def image(tmp_path):
    (tmp_path / "shot.jpg").write_bytes(PNG)
    return tmp_path / "shot.jpg"


def test_an_image_is_given_as_it_was_at_the_call(start, client, image, folder):
    first = start('until("go")')
    pid = start(DESCRIBE, attach=image, after=[first])
    image.unlink()
    (folder / "go").touch()
    assert answer(client.wait([pid])[0]) == repr([("shot.jpg", "image/png", PNG)])
    assert answer(client.send(pid, DESCRIBE, wait=True)) == "[]"  # its session has it


def test_a_data_url_may_have_parameters_and_line_breaks(run):
    url = "data:image/png;charset=binary;name=a%20b;base64,iVBORw0K\nGgoAcGl4ZWxz"
    assert answer(run(DESCRIBE, attach=[url])) == repr([("a b", "image/png", PNG)])


def test_text_is_quoted_for_any_agent(folder, tmp_path):
    (tmp_path / "build.log").write_bytes(b"\xef\xbb\xbferror: caf\xc3\xa9 \xff")
    flags = ("--model", "understudy", "--cwd", folder, "--attach", "build.log", "--wait")
    (folder / "prose.py").write_text('say(launch["prompt"])')
    said = answer(ai_cli("run", "Why?", *flags, cwd=tmp_path).json)
    assert "[the file build.log]\nerror: café \ufffd\n" in said


@pytest.mark.parametrize(
    ("data", "model", "cause"),
    [
        (PNG, "understudy", "cannot be given shot.jpg, which is image/png"),
        (b"%PDF-1.7", "standin", "which is application/pdf"),
        ("text".encode("utf-16"), "standin", "not UTF-8 text"),
        (PNG + bytes(20 * 1024**2), "standin", "over 20 MiB"),
    ],
    ids=["image", "pdf", "utf-16", "large"],
)
def test_what_cannot_be_given_is_refused(start, client, image, data, model, cause):
    image.write_bytes(data)
    with pytest.raises(Refused, match=cause):
        start("pass", attach=[image], model=model)
    assert client.list_processes() == []


def test_other_refusals(start, tmp_path):
    for cause, arguments in {
        "does not exist, or is not a file": {"attach": [tmp_path]},
        "not valid base64": {"attach": ["data:image/png;base64,A"]},
        "is not valid base64": {"attach": ["data:image/png;base64,a-b_cd"]},
        "https://example.com/a.png: the only URL": {"attach": ["https://example.com/a.png"]},
        "does not exist or is no folder": {"dirs": [tmp_path / "missing"]},
        "folders to write in": {"dirs": [tmp_path], "access": "read-only"},
        "takes no dirs": {"dirs": [tmp_path], "model": "understudy"},
        "takes no agent_args": {"agent_args": ["-x"], "model": "understudy"},
    }.items():
        with pytest.raises(Refused, match=cause):
            start("pass", **arguments)


def test_cleanup_removes_a_copy_with_its_last_job(run, client, image):
    first, second = (run("pass", attach=[image])["pid"] for _ in range(2))
    [copy] = (client.host.state_dir / "attachments").iterdir()
    os.utime(copy, (0, 0))
    client.cleanup_processes([first])
    assert copy.exists()
    client.cleanup_processes([second])
    assert not copy.exists()


def test_agent_args_reach_only_the_agent_they_are_for(folder):
    script = 'say(repr(launch["agent_args"])); model == "standin-small" and fail("rate_limit")'
    flags = ("--cwd", folder, "--agent-args=--max-turns", "--agent-args", "a b", "--wait")
    assert answer(ai_cli("run", script, "--model=standin", *flags).json) == "['--max-turns', 'a b']"
    handed = ai_cli("run", script, "--model=standin-small", "--fallback=understudy", *flags)
    assert (handed.json["agent"], answer(handed.json)) == ("understudy", "[]")


@pytest.mark.anyio
async def test_over_mcp_paths_start_from_the_folder_and_flags_are_refused(folder, image):
    job = {"prompt": DESCRIBE, "workFolder": str(folder), "model": "standin", "wait": 60}
    async with mcp_server() as server:
        assert "shot.jpg" in answer(await call(server, "run", **job, attach=["../shot.jpg"]))
        refusal = await server.call_tool("run", job | {"agent_args": ["--yolo"]})
    assert refusal.is_error and "agent_args" in refusal.content[0].text
