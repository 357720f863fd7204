"""A check for any real CLI that can be steered."""

from aicli_core.testing import answer, eventually, kill_supervisor
from aicli_plugin_demo.scripted import say, shell


def steer_across_a_takeover(agent, ask, model, client):
    """One message is sent just before the supervisor is killed in mid-turn, and one after."""

    def reply(request):
        heard_both = "heron" in request.text and "egret" in request.text
        return say("Heard both.") if heard_both else shell("sleep 0.3")

    model.script = reply
    pid = ask("Work.", model=agent, wait=False)
    eventually(lambda: "usage" in client.get_result(pid), timeout=200)
    assert client.send(pid, "Mind the heron.")["delivery"] == "steered"
    kill_supervisor(client, pid)
    assert client.send(pid, "Mind the egret.")["delivery"] == "steered"
    [result] = client.wait([pid], timeout=0)
    assert (result["status"], answer(result)) == ("completed", "Heard both."), result
    assert not {"attempts", "undelivered"} & result.keys(), result
    assert [model.requests[-1].text.count(word) for word in ("heron", "egret")] == [1, 1]
