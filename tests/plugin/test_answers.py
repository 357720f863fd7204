"""A plausible plugin that gives a wrong answer is named, and corrupts nothing."""

import sys

import pytest

from aicli_core.api import Client, Refused, operation_of
from aicli_core.cli.app import _COMMANDS
from aicli_core.model.reports import Doctor, Models
from aicli_core.plugin import reserved
from aicli_core.testing import ai_cli, answer
from aicli_core.testing.mcp_client import call, mcp_server

RUN = ("run", "--model", "standin", "--wait")


@pytest.fixture
def hooks(install):
    """Install the plugin `extra`, whose hooks return these expressions."""

    def hooks(prelude="", **answers):
        functions = (f"@hookimpl\ndef {hook}():\n    return {it}\n" for hook, it in answers.items())
        imports = "import click, msgspec, sys\nfrom aicli_core.api import *"
        install("\n".join([imports, prelude, *functions]))

    return hooks


def error_of(plugin):
    return next(row for row in ai_cli("plugins").json if row["name"] == plugin).get("error", "")


def test_a_plugin_may_have_an_error_kind_of_its_own(hooks):
    hooks(review_attempt="Update(verdict=Failure('budget', 'Too dear.'))")
    done = ai_cli(*RUN, 'say("so far")')
    assert (done.returncode, answer(done.json)) == (1, "so far")
    assert done.json["error"] == {"kind": "budget", "message": "Too dear."}
    [row] = ai_cli("ps").json
    assert (row["agent"], row["errorKind"]) == ("standin", "budget")


@pytest.mark.parametrize("hook", ["review_attempt", "finish_job"])
@pytest.mark.parametrize("update", ["result={'status': 'reviewed'}", "output={'message': 'ok'}"])
def test_a_plugin_cannot_replace_the_cores_keys(hooks, hook, update):
    hooks(**{hook: f"Update({update})"})
    done = ai_cli(*RUN, 'say("half"); fail()')
    assert (done.returncode, done.json["status"], answer(done.json)) == (1, "failed", "half")
    assert f"Plugin extra failed in {hook}" in done.stdout and "is reserved" in done.stdout


@pytest.mark.parametrize(
    ("hook", "given", "says"),
    [
        ("prepare_job", "{'workdir': '/'}", "must be Update"),
        (
            "prepare_job",
            "Update(verdict=Failure('no', 'No.'))",
            "only by review_usage or review_attempt",
        ),
        ("prepare_job", "Update(warnings='one line')", "Update.warnings must be tuple"),
        ("prepare_job", "Update(workdir='relative')", "must be a full path"),
        ("prepare_job", "Update(note=msgspec.Raw(b'{'))", "must be JSON data"),
        ("prepare_job", "Update(env={'PORT': 80})", "Update.env['PORT'] must be str"),
        ("prepare_job", "Update(env={'A=B': 'c'})", "cannot be passed"),
        ("prepare_job", "__import__('sqlite3').connect(':memory:').execute('SELECT a')", "no such"),
        ("prepare_job", "exec('raise GeneratorExit')", "GeneratorExit"),
        ("wrap_command", "['nice']", "must be Command"),
        ("wrap_command", "Command([])", "argv is empty"),
        ("review_attempt", "Failure('no', 'No.')", "must be Update"),
        ("prepare_attempt", "Update(verdict=Check('a', 'true', 'a'))", "only by prepare_job"),
        ("review_attempt", "Update(workdir='/')", "only by prepare_job"),
        ("review_attempt", "Update(verdict='no')", "must be Failure or Retry or Check"),
        ("review_attempt", "Update(verdict=Failure('no', None))", "Failure.message must be str"),
        ("review_attempt", "Update(verdict=Failure('Not good!', ''))", "one word in lower case"),
        ("review_attempt", "Update(verdict=Retry(target='opus'))", "Retry.target must be Target"),
        ("review_attempt", "Update(verdict=Check('error', 'true', 'lint'))", "is reserved"),
    ],
)
def test_a_wrong_answer_from_a_job_hook_fails_the_job_and_names_the_plugin(
    hooks, run, client, hook, given, says
):
    hooks(**{hook: given})
    message = run("pass")["error"]["message"]
    assert f"Plugin extra failed in {hook}" in message and says in message
    assert client.list_processes()[0]["agent"] == "standin"


@pytest.mark.parametrize(
    ("hook", "given"),
    [
        ("check_run", "True"),
        ("check_run", "Update(quotes=[Quote('a', 'b')])"),
        ("breaker_check", 1),
    ],
)
def test_a_wrong_answer_before_the_start_refuses_the_run(hooks, start, client, hook, given):
    hooks(**{hook: given})
    with pytest.raises(Refused, match=f"Plugin extra failed in {hook}"):
        start("pass")
    assert client.list_processes() == []


@pytest.mark.parametrize(
    "event",
    [
        "'text'",
        "SessionStarted(7)",
        "Message(b'bytes')",
        "ToolStarted(1, 'shell')",
        "ToolEnded('1', 'done')",
        "Usage(input_tokens='12')",
        "Quota([1])",
        "Details({'message': 'mine'})",
        "Waiting('a build', '60')",
    ],
)
def test_an_ill_typed_event_is_left_out_with_a_warning(hooks, run, event):
    hooks(
        describe_agent="Agent(id='extra')",
        build_command="Command([sys.executable, '-c', 'print(1)'])",
        parse_output=f"[{event}]",
        parse_exit="[Outcome(answer='fine')]",
    )
    result = run("hi", model="extra")
    assert (result["agent"], result["status"], answer(result)) == ("extra", "completed", "fine")
    assert "Plugin extra could not read some output" in result["warnings"][0]


@pytest.mark.parametrize("error", ["'it broke'", "Failure('RateLimit', '')", "Failure('auth', {})"])
def test_an_ill_typed_outcome_fails_the_job(hooks, run, error):
    hooks(
        describe_agent="Agent(id='extra')",
        build_command="Command([sys.executable, '-c', 'print(1)'], text_only=True)",
        parse_output=f"[Message('half'), Message(7), Outcome({error})]",
        parse_exit="[Outcome()]",
    )
    assert "Plugin extra gave an Outcome" in run("hi", model="extra")["error"]["message"]


def test_a_review_cannot_pass_a_failed_check(hooks, run):
    check = "Update(verdict=Check('lint', 'exit 3', 'lint'))"
    hooks(review_attempt=check, review_check="Update(result={'lint': {'exitCode': 0}})")
    assert run("pass")["error"] == {"kind": "lint", "message": "`exit 3` exited with code 3."}


def test_a_check_before_the_agent_cannot_be_retried(hooks, run):
    check = "Update(verdict=Check('fetch', 'exit 3', 'fetch'))"
    hooks(prepare_job=check, review_check="Update(verdict=Retry(prompt='pass'))")
    result = run("pass")
    assert "Retry before the first attempt" in result["error"]["message"] and "usage" not in result


def test_what_a_hook_does_to_its_arguments_stays_out_of_the_job(hooks, run, client):
    meddle = "job.request.options.clear(); job.plugins['x'] = True; job.output['message'] = 'mine'"
    names = ("check_run", "prepare_job", "review_attempt", "finish_job")
    hooks("".join(f"@hookimpl\ndef {hook}(job):\n    {meddle}\n" for hook in names))
    result = run('say("its own")', verify="exit 3", repairs=0)
    assert (result["error"]["kind"], answer(result)) == ("verify", "its own")


def test_a_command_that_is_changed_in_place_is_checked_too(hooks, run):
    hooks("@hookimpl\ndef wrap_command(command):\n    command.env['TOKEN'] = b'made-up-secret'")
    message = run("pass")["error"]["message"]
    assert "Plugin extra failed in wrap_command" in message and "made-up" not in message


def test_a_plugin_cannot_replace_anothers_key(hooks, run):
    hooks(finish_job="Update(result={'verify': 'ok'})")
    result = run("pass", verify="exit 3", repairs=0)
    assert result["verify"]["exitCode"] == 3 and "belongs to plugin checks" in result["warnings"][0]


def test_a_retry_with_no_such_agent_names_the_plugin(hooks, run):
    hooks(review_attempt="Update(verdict=Retry(Target('nope')))")
    assert "Plugin extra asked to retry with 'nope'" in run("pass")["error"]["message"]


@pytest.mark.anyio
async def test_a_plugin_whose_tools_are_refused_judges_the_jobs_of_every_interface(hooks, folder):
    hooks(register_tools="1 / 0", review_attempt="Update(verdict=Failure('policy', 'No.'))")
    async with mcp_server() as server:
        job = {"prompt": "pass", "model": "standin", "workFolder": str(folder), "wait": 40}
        over_mcp = await call(server, "run", **job)
    assert (
        over_mcp["error"]
        == ai_cli(*RUN, "pass").json["error"]
        == {"kind": "policy", "message": "No."}
    )
    assert "ZeroDivisionError" in error_of("extra")


def test_a_second_plugin_of_one_name_is_listed_as_refused(install):
    install("", "checks")
    rows = [row for row in ai_cli("plugins").json if row["name"] == "checks"]
    assert [(row["status"], bool(row["hooks"])) for row in rows] == [
        ("loaded", True),
        ("error", False),
    ]


@pytest.mark.parametrize("taken", ["aliases", "config"])
def test_an_agent_cannot_take_a_key_of_models_or_doctor(hooks, taken):
    hooks(describe_agent=f"Agent(id={taken!r}, models=('mine',))")
    assert "is reserved" in error_of("extra")
    assert "standin-ultra" in [alias["name"] for alias in ai_cli("models").json["aliases"]]


@pytest.mark.parametrize(
    ("hook", "given", "says"),
    [
        ("run_options", "[Option('verify', bool)]", "plugin checks already has"),
        ("run_options", "[Option('mine', str, Arg(flags=('--cwd',)))]", "ai-cli itself already"),
        ("run_options", "Option('mine', str)", "must be a list"),
        ("register_tools", "[Operation(lambda client: 1, 'changes')]", "plugin worktree already"),
        ("register_tools", "[Operation(lambda client: 1, 'run')]", "ai-cli itself already"),
        ("register_commands", "[click.Command('ps')]", "ai-cli itself already"),
        ("register_commands", "[print]", "is not a click command"),
    ],
)
def test_a_name_that_is_taken_is_refused_and_stays_its_owners(hooks, folder, hook, given, says):
    hooks(**{hook: given})
    assert says in error_of("extra")
    done = ai_cli(*RUN, "--verify", "exit 3", "--repairs=0", "pass", cwd=folder)
    assert (done.stderr, done.json["verify"]["exitCode"]) == ("", 3)


@pytest.mark.parametrize(
    ("definition", "says"),
    [
        ("@hookimpl(wrapper=True)\ndef build_command():\n    return (yield)", "wrap_command"),
        ("@hookimpl(hookwrapper=True)\ndef prepare_job():\n    yield", "is a wrapper"),
        ("@hookimpl\nasync def review_attempt():\n    pass", "is async"),
    ],
)
def test_a_hook_that_could_never_run_is_refused_at_load(hooks, run, definition, says):
    hooks(definition)
    assert says in error_of("extra")
    assert run("pass")["status"] == "completed"


def test_a_plugin_reaches_only_its_own_data(hooks, start):
    hooks("@hookimpl\ndef check_run(host):\n    host.save('breaker/state', None)")
    with pytest.raises(Refused, match="does not start with the plugin's name"):
        start("pass")


def test_a_lazy_hook_is_imported_by_the_supervisor_and_not_by_the_caller(install, run):
    install(
        "def prepare_job(job):\n    return Update(result={'seen': job.pid})\n"
        "from aicli_core.api import Update",
        "later",
    ).joinpath("entry_points.txt").unlink()
    install(
        "from aicli_core.api import lazy_hook\nprepare_job = lazy_hook('aicli_later.prepare_job')"
    )
    assert run("pass")["seen"] == 5000001
    assert "aicli_later" not in sys.modules


def test_the_reserved_names_are_the_cores_own(monkeypatch):
    operations = [operation_of(it) for it in vars(Client).values() if hasattr(it, "operation")]
    assert {operation.tool for operation in operations} - {None} == reserved.TOOLS
    assert set(_COMMANDS) == reserved.COMMANDS
    assert {*Models.__annotations__, *Doctor.__annotations__} == reserved.AGENT_IDS
    spellings = {name for option in operation_of(Client.run).options for name in option.spellings()}
    assert spellings <= reserved.RUN_ARGUMENTS
