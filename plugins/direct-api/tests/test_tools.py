"""The tools, by their effects."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from aicli_core.api import Secrets
from aicli_core.testing import eventually, is_alive
from aicli_plugin_direct_api.tools import Toolbox
from aicli_plugin_direct_api.tools.seen import SeenFiles
from aicli_plugin_direct_api.tools.workspace import Workspace

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell, links or modes")


def workspace_in(folder, secrets):
    root = folder.resolve()
    return Workspace(root, "full", secrets, folder.parent / "lock", SeenFiles(root, {}, since=0))


@pytest.fixture
def workspace(folder, key):
    with closing(workspace_in(folder, Secrets([key, "ollama"]))) as workspace:
        yield workspace


@pytest.fixture
def tool(workspace):
    """Make one call, as a reply of its own."""

    def tool(name, **arguments):
        workspace.seen.note_results_sent()
        return Toolbox(workspace).run(name, arguments)

    return tool


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def test_a_long_file_is_read_in_pages(tool, folder):
    make(folder, {"f": "".join(f"{number:099}\n" for number in range(150))})
    assert tool("read_file", path="f").text.endswith("150 lines; go on at offset 100. [truncated]")
    assert tool("read_file", path="f", offset="100", limit=1).text == f"{100:099}"
    assert "only 150 lines" in tool("read_file", path="f", offset=150).text


def test_an_edit_keeps_line_ends_and_every_other_byte(tool, folder):
    (folder / "f").write_bytes(b"\xef\xbb\xbfcaf\xe9\r\na\r\nb\r\nlast\n")
    tool("edit_file", path="f", old_string="a\nb", new_string="a\n\\1\nb")
    assert (folder / "f").read_bytes() == b"\xef\xbb\xbfcaf\xe9\r\na\r\n\\1\r\nb\r\nlast\n"


def test_an_edit_needs_one_match(tool, folder):
    make(folder, {"f": "a a"})
    assert "2 times" in tool("edit_file", path="f", old_string="a", new_string="b").text
    assert tool("edit_file", path="f", old_string="z", new_string="b").status == "failed"
    assert (folder / "f").read_text() == "a a"
    tool("edit_file", path="f", old_string="a", new_string="b", replace_all=True)
    assert (folder / "f").read_text() == "b b"


@posix
def test_a_write_keeps_the_mode_and_follows_a_link_inside(tool, folder):
    make(folder, {"run": "old"})
    (folder / "run").chmod(0o755)
    (folder / "link").symlink_to("run")
    tool("read_file", path="run")
    tool("write_file", path="link", content="new")
    assert ((folder / "run").read_text(), (folder / "run").stat().st_mode & 0o777) == ("new", 0o755)


@posix
def test_file_tools_stay_inside_the_folder(tool, folder, tmp_path):
    make(tmp_path, {"work-2/f": "private", "work/tracked/f": ""})
    git(folder, "init")
    git(folder, "add", ".")
    (folder / "tracked").rename(tmp_path / "moved")
    (folder / "tracked").symlink_to(tmp_path / "work-2")
    (folder / "file").symlink_to(tmp_path / "work-2/f")
    (folder / "dangling").symlink_to(tmp_path / "new")
    for path in ("../work-2/f", str(tmp_path / "work-2/f"), "tracked/f", "file", "dangling"):
        for name in ("read_file", "list_dir", "grep", "glob", "write_file"):
            assert tool(name, path=path, pattern="p", content="x").denied
    assert tool("grep", pattern="private").text == "No matches."
    assert (tmp_path / "work-2/f").read_text() == "private"
    assert not (tmp_path / "new").exists()


@posix
def test_a_pipe_or_a_binary_file_is_not_read(tool, folder):
    os.mkfifo(folder / "pipe")
    make(folder, {"binary": "x\0"})
    assert {tool("read_file", path=name).status for name in ("pipe", "binary", ".")} == {"failed"}
    assert tool("grep", pattern="x").text == "No matches."


def test_redaction_cannot_damage_a_file(tool, folder, key):
    make(folder, {".env": f"KEY={key}\nHOST=ollama\n"})
    shown = tool("read_file", path=".env").text
    assert shown == "KEY=[redacted]\nHOST=ollama\n"
    assert tool("write_file", path=".env", content="KEY = [redacted]\n").denied
    assert tool("write_file", path=".env.copy", content=shown).denied
    tool("edit_file", path=".env", old_string="ollama", new_string="other")
    assert (folder / ".env").read_text() == f"KEY={key}\nHOST=other\n"
    assert tool("write_file", path="doc", content="Keys show as [redacted].").status == "success"
    assert tool("grep", pattern=key[:8]).text == "No matches."


@pytest.mark.parametrize("in_repository", [True, False])
def test_searches_respect_gitignore(tool, folder, in_repository):
    names = ["a.py", "b.log", "build/c.py", "src/d.ts", "src/keep.log", "src/e/f.py", "lib/g.py"]
    make(folder, dict.fromkeys(names, "one\r\nneedle\r\n"))
    make(folder, {".gitignore": "\ufeff*.log\r\n/build/\r\n\\\n", "src/.gitignore": "!keep.log\n"})
    if in_repository:
        git(folder, "init")
        git(folder / "lib", "init")

    def glob(pattern, **more):
        return tool("glob", pattern=pattern, **more).text.split("\n")

    assert glob("*.py") == ["a.py", "lib/g.py", "src/e/f.py"]
    assert glob("src/**/*.{ts,log}") == ["src/d.ts", "src/keep.log"]
    assert glob("e/*.py", path="src") == glob("src/e/*.py", path="src") == ["src/e/f.py"]
    assert glob("*.py", path="build") == ["build/c.py"]
    assert tool("grep", pattern="^needle$", glob="*.log").text == "src/keep.log:2:needle"
    assert tool("grep", pattern="one", path="b.log").text == "b.log:1:one"


@posix
def test_a_search_is_bounded(tool, folder, monkeypatch):
    make(folder, {"many": "hit\n" * 50_000, "slow": "a" * 100})
    assert tool("grep", pattern="hit").text.endswith("[truncated]")
    assert "no regular expression" in tool("grep", pattern="(").text
    monkeypatch.setattr("aicli_plugin_direct_api.tools.search.SEARCH_SEC", 0.05)
    assert "took over" in tool("grep", pattern="(a+)+b").text


@posix
def test_long_output_keeps_head_and_tail_and_no_part_of_a_key(tool, folder, key):
    make(folder, {"f": "first" + "." * 4985 + key + "." * 200_000 + "last"})
    result = tool("bash", command="cat f; exit 3")
    assert result.text.startswith("first") and result.text.endswith("last\n[exit code 3]")
    assert key[:5] not in result.text and len(result.text) < 10_100


@posix
def test_a_command_that_times_out_is_ended_with_its_children(tool, folder):
    result = tool("bash", command="sleep 600 & echo $! > pid; wait", timeout=2)
    assert "stopped after 2 s" in result.text
    eventually(lambda: not is_alive(int((folder / "pid").read_text())))


@posix
def test_a_background_process_lasts_until_the_job_ends(tool, workspace):
    pid = int(tool("bash", command="sleep 600 & echo $!").text)
    assert is_alive(pid)
    workspace.close()
    eventually(lambda: not is_alive(pid))


@posix
@pytest.mark.parametrize(
    "command",
    [
        "cut -c1-28 f",
        "tail -c 25 f",
        "head -c 14 f; sleep 0.1; tail -c +15 f",
        "head -c 4980 /dev/zero | tr '\\0' .; grep --color=always made f; seq 9999",
    ],
)
def test_a_key_that_a_command_cuts_delays_or_colours_is_redacted(tool, folder, key, command):
    make(folder, {"f": f"K={key}\n"})
    shown = tool("bash", command=command).text
    assert "[redacted]" in shown and key[5:14] not in shown


@posix
def test_a_command_cannot_write_back_a_redacted_line(tool, folder, key):
    make(folder, {".env": f"KEY={key}\n"})
    shown = tool("bash", command="cat .env").text
    assert tool("bash", command=f"cat > .env <<END\n{shown}DEBUG=1\nEND").denied
    assert key in (folder / ".env").read_text()
    assert tool("bash", command="echo '[redacted]'").status == "success"


def test_an_edit_that_copies_half_a_line_end_keeps_it(tool, folder):
    make(folder, {"f": "a\r\nb\r\n"})
    tool("edit_file", path="f", old_string="a\r", new_string="z")
    assert (folder / "f").read_bytes() == b"z\r\nb\r\n"


def test_a_tilde_is_the_home_folder_and_never_a_new_one(tool, folder):
    assert tool("write_file", path="~/notes", content="x").denied
    assert list(folder.iterdir()) == []


def test_a_pattern_that_overwhelms_the_compiler_does_not_end_the_job(tool):
    for pattern in ("a{99999999999999}", "(" * 5000 + ")" * 5000):
        assert tool("grep", pattern=pattern).status == "failed"


@pytest.mark.parametrize("read_first", [True, False])
def test_a_write_over_a_change_that_the_model_has_not_seen_is_refused(tool, folder, read_first):
    make(folder, {"f": "a b"})
    if read_first:
        tool("read_file", path="f")
    make(folder, {"f": "a theirs"})

    assert tool("edit_file", path="f", old_string="a ", new_string="mine ").status == "success"
    assert "have not seen" in tool("write_file", path="f", content="mine b").text
    assert (folder / "f").read_text() == "mine theirs"

    tool("read_file", path="f")
    tool("edit_file", path="f", old_string="mine", new_string="ours")
    for content in ("one", "two"):
        assert tool("write_file", path="f", content=content).status == "success"


def test_a_changed_file_is_known_only_when_every_page_of_one_version_was_read(tool, folder):
    def write_after_reading(*offsets):
        for offset in offsets:
            tool("read_file", path="f", offset=offset)
        return tool("write_file", path="f", content="mine").status

    text = "".join(f"{number:099}\n" for number in range(250))  # 100 lines to a page
    make(folder, {"f": text})
    assert write_after_reading(0, 200) == "failed"
    make(folder, {"f": text + "theirs\n"})
    assert write_after_reading(100) == write_after_reading(0) == "failed"
    assert (folder / "f").read_text().endswith("theirs\n")
    assert write_after_reading(200) == "success"


def test_a_line_that_was_cut_short_is_not_known(tool, folder):
    make(folder, {"f": "x" * 20_000 + "theirs"})
    tool("read_file", path="f")
    assert tool("write_file", path="f", content="mine").status == "failed"


def test_jobs_that_edit_one_file_at_once_lose_no_edit(folder):
    make(folder, {"f": "".join(f"todo-{number}.\n" for number in range(200))})

    def edit(number):
        toolbox = Toolbox(workspace_in(folder, Secrets()))
        toolbox.run("edit_file", {"path": "f", "old_string": f"todo-{number}.", "new_string": "ok"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, range(200)))
    assert (folder / "f").read_text() == "ok\n" * 200
