"""The manual's examples work, its references match the code, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import click
import pytest
from markdown_it import MarkdownIt

from aicli_core.api import Client
from aicli_core.cli.app import app
from aicli_core.model.replies import JobResult

ROOT = Path(__file__).parent.parent
MARKDOWN = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "plugins/*/*.md", "benchmarks/*.md", "tests/**/*.md")
    for path in ROOT.glob(pattern)
    if not any(
        part.startswith(".") or part == "node_modules" for part in path.parts[len(ROOT.parts) :]
    )
)
# The other pages' examples need other agents, and are tested beside those.
PAGES = ["README.md"] + [
    f"docs/{name}.md"
    for name in (
        "mcp",
        "cli",
        "checks",
        "python",
        "architecture",
        "security",
        "migrating",
        "development",
        "changes",
        "copies",
        "batches",
        "roles",
        "notifications",
        "budgets",
    )
]
RECORDING = ROOT / "plugins/claude/tests/streams/answer.stdout"
RECORDED_CLAUDE = f"""#!{sys.executable}
import json, pathlib, sys, uuid
sys.stdin.readline()
stream = pathlib.Path({str(RECORDING)!r}).read_text("utf-8")
print(stream.replace(json.loads(stream.splitlines()[0])["session_id"], str(uuid.uuid4())))
"""


def read(page):
    return (ROOT / page).read_text("utf-8")


def section(page, heading):
    return re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", read(page))[1]


def rows(text):
    """The cells of each row of the first table, without its heading."""
    table = re.search(r"(?m)(^\|.*\n)+", text)
    return [re.split(r"(?<!\\)\|", row)[1:-1] for row in table[0].splitlines()[2:]] if table else []


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def first_column(page, heading):
    return {name for row in rows(section(page, heading)) for name in code_in(row[0])}


def examples():
    for page in PAGES:
        pattern = r"(?ms)^(<!-- not run[^\n]*\n)?```(sh|python)\n(.*?)^```"
        for number, (skipped, language, source) in enumerate(re.findall(pattern, read(page)), 1):
            if not skipped:
                yield pytest.param(language, source, id=f"{page}-{number}")


@pytest.fixture
def project(folder, tmp_path, monkeypatch):
    """A git checkout, on a machine whose Claude replays a recorded answer."""
    if sys.platform == "win32":
        pytest.skip("the examples and the stand-in need a POSIX shell")
    claude = tmp_path / "claude"
    claude.write_text(RECORDED_CLAUDE)
    claude.chmod(0o755)
    monkeypatch.setenv("CLAUDE_CLI_NAME", str(claude))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.chdir(folder)
    (folder / "calc.py").write_text("print(1 + 1)\n")
    (folder / "test_calc.py").write_text("def test_it_loads():\n    import calc\n")
    identity = (("config", "user.name", "test"), ("config", "user.email", "test@example.org"))
    for step in (("init", "-q"), *identity, ("add", "."), ("commit", "-qm", "Start")):
        subprocess.run(["git", *step], check=True)


@pytest.mark.parametrize(("language", "source"), list(examples()))
def test_an_example_runs(project, client, language, source):
    program = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
    done = subprocess.run([*program, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stdout + done.stderr
    for job in client.list_processes(fold=False):
        [result] = client.wait([job["pid"]], timeout=0)
        assert result["status"] == "completed", result


def test_the_sample_result_is_a_real_one(project, client):
    [sample] = re.findall(r"(?s)```json\n(.*?)```", section("docs/mcp.md", "Results"))
    sample, result = json.loads(sample), client.run("Hello", model="sonnet", wait=100)
    real = json.dumps(result | {key: sample[key] for key in ("durationSec", "workdir")})
    assert json.loads(real.replace(result["session_id"], sample["session_id"])) == sample


def test_every_tool_is_documented_with_its_arguments(client):
    documented = {
        tool: {row[0].strip() for row in rows(section("docs/mcp.md", f"`{tool}`"))}
        for tool in re.findall(r"(?m)^### `(\w+)`", read("docs/mcp.md"))
    }
    assert documented == {
        name: {
            f"`{option.mcp_name}`" + "*" * (option.required or option.arg.mcp_required)
            for option in tool.options + client.added_options(name)
            if option.arg.over_mcp
        }
        for name, tool in client.tools().items()
    }


def test_every_result_key_is_documented():
    from_plugins = {"worker", "changes", "setup", "verify"}
    assert first_column("docs/mcp.md", "Results") == {*JobResult.__annotations__, *from_plugins}


def test_every_error_kind_is_documented():
    sources = [*ROOT.glob("aicli_core/**/*.py"), *ROOT.glob("plugins/*/aicli_plugin_*/**/*.py")]
    code = "".join(source.read_text("utf-8") for source in sources)
    made = re.findall(r"""Failure\(\s*"(\w+)"|Check\(.*, "(\w+)"\)""", code)
    assert first_column("docs/mcp.md", "Error kinds") == {"".join(kind) for kind in made}


def test_every_method_is_documented():
    documented = {call.partition("(")[0] for call in first_column("docs/python.md", "Methods")}
    operations = {name for name, member in vars(Client).items() if hasattr(member, "operation")}
    assert documented == {*operations, "tool"}


def commands(group=app, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        elif not command.hidden:
            yield prefix + name, command


def test_every_command_is_documented_with_its_flags():
    documented = {
        re.match(r"[a-z]+( [a-z]+)?", code_in(usage)[0])[0]: set(code_in(flags))
        for usage, flags, _ in rows(section("docs/cli.md", "Commands"))
    }
    assert documented == {
        name: {
            next(flag for flag in option.opts if flag.startswith("--"))
            for option in command.params
            if isinstance(option, click.Option) and not option.hidden
        }
        - {"--json"}
        for name, command in commands()
    }


def test_every_command_that_the_manual_mentions_exists():
    flags = {"--help", "--version"}
    known = {}
    for name, command in commands():
        spellings = {flag for option in command.params for flag in option.opts}
        known.setdefault(name.split()[0], set(flags)).update(spellings)
    for page in PAGES:
        for name, rest in re.findall(r"(?m)(?:^|`|\| )ai-cli ([a-z]+)([^`\n|#]*)", _code_of(page)):
            assert name in known, f"{page}: ai-cli {name}"
            assert set(re.findall(r" (--?[a-z][\w-]*)", rest)) <= known[name], f"{page}: {rest}"


def _code_of(page):
    kinds = ("fence", "code_inline")
    return "\n".join(token.content for token in tokens(page) if token.type in kinds)


def test_the_tree_is_shown_whole():
    tree = section("docs/architecture.md", "The core's folders").split("```")[1]
    core = ROOT / "aicli_core"
    modules = {path.name for path in core.glob("[a-z]*.py")}
    packages = {f"{path.parent.name}/" for path in core.glob("*/__init__.py")}
    assert set(re.findall(r"\w+(?:/|\.py)", tree)) == modules | packages


def tokens(page):
    for block in MarkdownIt("commonmark").enable("table").parse(read(page)):
        yield block
        yield from block.children or ()


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return [unquote(target) for target in targets if target and not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them from headings."""
    parsed = list(tokens(page))
    return {
        re.sub(r"[^\w\- ]", "", parsed[index + 1].content.lower()).replace(" ", "-")
        for index, token in enumerate(parsed)
        if token.type == "heading_open"
    }


@pytest.mark.parametrize("page", MARKDOWN)
def test_relative_links_lead_somewhere(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return not target.exists() or bool(anchor and anchor not in anchors(target))

    assert list(filter(is_broken, links(page))) == []


def test_the_readme_lists_every_page():
    assert {f"docs/{path.name}" for path in ROOT.glob("docs/*.md")} <= set(links("README.md"))
