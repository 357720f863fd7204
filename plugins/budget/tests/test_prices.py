import subprocess

import pytest
from genai_prices import Usage as Tokens
from genai_prices import calc_price

from aicli_core.api import Refused, Target, Usage
from aicli_core.testing import eventually
from aicli_plugin_budget import price_list, prices


def listed(model, **tokens):
    return float(calc_price(Tokens(**tokens), model).total_price)


def test_each_call_is_priced_by_the_list_for_the_length_of_its_prompt(start, client, folder):
    script = """
emit('ModelUsed', name='gpt-5.5')
emit('Usage', input_tokens=200_000, cached_input_tokens=1000, output_tokens=50); until('go')
emit('Usage', input_tokens=400_000, cached_input_tokens=2000, output_tokens=100); until('more')
emit('Usage', input_tokens=900_000, cached_input_tokens=3000, output_tokens=150)
emit('Outcome'); sys.exit()"""
    pid = start(script)
    for sent, step in ((200_000, "go"), (400_000, "more")):
        eventually(lambda sent=sent: client.find(pid).usage.input_tokens == sent)
        (folder / step).touch()
    [result] = client.wait([pid], timeout=0)
    calls = (
        listed("gpt-5.5", input_tokens=sent, cache_read_tokens=1000, output_tokens=50)
        for sent in (200_000, 200_000, 500_000)
    )
    assert result["usage"]["costUsd"] == pytest.approx(sum(calls))
    assert result["usage"]["costIsEstimate"] is True


def test_the_agents_own_figure_replaces_an_estimate(start, client, configure, folder):
    configure(prices={"standin": {"input": 1e6, "output": 0}})
    script = """
emit('Usage', input_tokens=1); until('1')
emit('Usage', input_tokens=2, cost_usd=0.5); until('2')
emit('Usage', input_tokens=5, cost_usd=0.5); until('3')
emit('Usage', input_tokens=5, cost_usd=0.75); until('never')"""
    pid = start(script, max_cost=4)
    for step, (dollars, estimate) in enumerate([(1, 1), (0.5, None), (3.5, 3), (0.75, None)], 1):
        eventually(lambda dollars=dollars: client.find(pid).usage.dollars == dollars)
        assert client.find(pid).usage.estimated_usd == estimate
        (folder / str(step)).touch()
    client.kill_process(pid)
    configure(dailyCostUsd=0.75)
    with pytest.raises(Refused, match=r"have cost \$0\.75,"):
        start("pass")


def test_a_price_is_looked_up_once(client, monkeypatch):
    target = Target("any", "openai/gpt-5.5")
    tiers = prices.tiers_of(client.host, {}, target)
    cost = prices.cost_of(Usage(), Usage(1000, 0, 10), tiers, 1000)
    assert cost == pytest.approx(listed("gpt-5.5", input_tokens=1000, output_tokens=10))
    monkeypatch.delattr(subprocess, "run")
    assert prices.tiers_of(client.host, {}, target) == tiers


def test_the_list_has_the_models_of_agents_that_give_no_cost(client):
    agents = [client.host.agents[agent] for agent in ("codex", "gemini")]
    assert [name for agent in agents for name in agent.models if not price_list.find(name)] == []
    assert price_list.find("mine/llama-3") is None


def test_a_misspelt_price_is_refused(start, configure):
    configure(prices={"mine": {"input": 1, "output": 2, "cached": 1}})
    with pytest.raises(Refused, match="unknown field `cached`"):
        start("pass")
