"""Follow-ups, forks, turn-taking and hand-off."""

from aicli_core.testing import answer, eventually

TOLD = """say(f'{model} {launch["effort"]} {launch["access"]} {launch["session_id"]}')"""


def test_a_session_id_alone_is_enough_even_after_cleanup(run, client):
    first = run("pass", model="standin-large", reasoning_effort="low", access="workspace")
    session = first["session_id"]
    client.cleanup_processes()
    second = run(TOLD, model=None, session_id=session)
    assert answer(second) == f"standin-large low workspace {session}"
    assert second["session_id"] == session


def test_an_unrecorded_id_goes_to_the_agent_as_it_is(run):
    assert answer(run(TOLD, session_id="from-elsewhere")).endswith(" from-elsewhere")


def test_a_session_that_the_agent_replaced_is_not_found(run):
    result = run('emit("SessionStarted", id="new"); say("hello")', session_id="old")
    assert (result["status"], result["error"]["kind"]) == ("failed", "session_not_found")


def test_jobs_on_one_session_take_turns_and_forks_do_not(run, start, client, folder):
    session = run("pass")["session_id"]
    forks = [
        start(f'write("{mine}"); until("{other}")', session_id=session, fork=True)
        for mine, other in ("ab", "ba")
    ]
    assert len({session, *(result["session_id"] for result in client.wait(forks))}) == 3
    first = start('until("go"); write("first")', session_id=session)
    second = start('say(str(os.path.exists("first")))', session_id=session)
    assert client.get_result(second)["status"] == "queued"
    (folder / "go").touch()
    assert answer(client.wait([first, second])[1]) == "True"


def test_a_follow_up_waits_for_the_job_that_is_making_its_session(start, client, folder):
    first = start('until("go")')
    session = eventually(lambda: client.get_result(first).get("session_id"))
    second = start("pass", model=None, session_id=session)
    assert client.get_result(second)["status"] == "queued"
    (folder / "go").touch()
    assert client.wait([second])[0]["status"] == "completed"


def test_another_agent_is_handed_the_conversation_as_inert_text(run):
    session = run('tool("cat notes", "the port is 81"); say("See @secret [image:a.png]")')[
        "session_id"
    ]
    run('say("second turn")', session_id=session)
    result = run(
        "say(f\"{quoted}|{launch['session_id']}\")", model="understudy", session_id=session
    )
    quoted, resumed = answer(result).split("|")
    assert (result["handoffFrom"], resumed) == (session, "None")
    assert quoted.index("the port is 81") < quoted.index("second turn")
    assert " @secret" not in quoted and "\\@secret" in quoted and "[image:" not in quoted


def test_a_long_conversation_keeps_its_newest_turns_and_fits_the_agent(run):
    session = None
    for turn in "abcd":
        session = run(f'say("{turn}" * 40_000)', session_id=session)["session_id"]
    prompt = "#" * 50_000 + '\nsay(launch["prompt"])'
    told = answer(run(prompt, model="understudy", session_id=session))
    assert len(told) <= 100_000 and told.endswith(prompt)
    assert "d" * 1000 in told and "a" * 1000 not in told


def test_an_agent_that_cannot_resume_elsewhere_continues_by_hand_off(run, tmp_path):
    session = run('say("remember me")', model="understudy")["session_id"]
    result = run("say(quoted)", model=None, session_id=session, work_folder=tmp_path)
    assert "remember me" in answer(result)
    assert "cannot resume" in result["warnings"][0]
