from aicli_parrot import plugin

from aicli_core.testing import check_plugin, replay

STREAM = """\
{"type": "start", "session": "s1"}
{"type": "say", "text": "Hello"}
{"type": "end", "tokens": 1}
"""


def test_an_answer():
    run = replay(plugin, STREAM)
    assert (run.answer, run.session_id, run.error) == ("Hello", "s1", None)
    assert run.usage.output_tokens == 1


def test_a_rate_limit():
    run = replay(plugin, '{"type": "error", "status": 429, "reason": "Slow down"}', exit_code=1)
    assert run.error.kind == "rate_limit"


def test_the_common_rules():
    check_plugin(plugin, STREAM)
