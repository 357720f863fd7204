"""providers.json, routing, and what `doctor` and `models` say."""

import json
import os
import re

import httpx2
import pytest

from aicli_core.api import Host, Refused, Request, Secrets, Target
from aicli_plugin_demo.scripted import raw_json
from aicli_plugin_direct_api.health import check_agent
from aicli_plugin_direct_api.network import proxy_for
from aicli_plugin_direct_api.provider import parse_provider
from aicli_plugin_direct_api.providers import Providers

URL = "https://api.example/v1"


def agent_of(client, name):
    return client.host.route(name, Request(".", Target("any"))).agent


@pytest.mark.parametrize(
    "entry",
    [
        {"api_key": "k", "base_url": URL},
        {"key": " k\n", "baseURL": f"{URL}/"},
        {"token": "k", "Base-Url": f"{URL}/chat/completions", "max_tool_loops": "30"},
        {"apiKey": None, "api_key_env": "LAB_KEY", "baseUrl": URL},
    ],
)
def test_spellings(entry, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "k")
    provider = parse_provider("lab", entry)
    assert (provider.key, provider.url(provider.format)) == ("k", f"{URL}/chat/completions")


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("sk-made-up", "must be an object"),
        ({"api_key": "k"}, "needs a base_url"),
        ({"base_url": "localhost:11434"}, "needs a base_url"),
        ({"base_url": URL}, "needs api_key"),
        ({"base_url": URL, "api_key_env": "UNSET_KEY"}, "UNSET_KEY"),
        ({"base_url": URL, "api_key_env": "sk-made-up"}, "not set"),
        ({"base_url": URL, "api_key": "sk-made-up\nx"}, "line break"),
        ({"base_url": URL, "key": "sk-made-up", "token": "b"}, "twice"),
        ({"base_url": URL, "key": "k", "api_format": "sk-made-up"}, "one of chat_completions"),
        ({"base_url": URL, "key": "k", "reasoning_effort": "huge"}, "one of none"),
        ({"base_url": URL, "headers": {"X-Key": "sk-made-up\nx"}}, "x-key .* line break"),
        ({"base_url": URL, "headers": {"X-Key: sk-made-up": ""}}, "not one word"),
        ({"base_url": URL, "headers_env": {"X-Key": "UNSET_KEY"}}, "UNSET_KEY"),
        ({"base_url": URL, "key": "k", "max_tool_loops": 201}, "max_tool_loops"),
        ({"base_url": URL, "key": "k", "model_extra_body": {"m": {"stream": 0}}}, "set stream"),
        ({"base_url": URL, "key": "k", "extra_body": {"top_p": "n/a"}}, "top_p .* number"),
        ({"base_url": URL, "key": "k", "extra_body": {"min_p": float("nan")}}, "min_p .* number"),
    ],
)
def test_a_bad_entry_refuses_only_its_own_models(client, providers, entry, said):
    path = providers({"bad": entry})
    with pytest.raises(Refused, match=said) as refusal:
        client.run("go", model="bad-m")
    assert "sk-made-up" not in str(refusal.value)
    assert client.list_processes() == []
    health = check_agent(False, client.host)
    assert health.problems == (str(refusal.value),)
    assert health.details == {"providersConfig": str(path), "providers": ["lab"]}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("or-qwen/qwen3:free", ("openrouter", "qwen/qwen3:free")),
        ("ds-qwen-max", ("dashscope", "qwen-max")),
        ("Lab-Big-Model", ("lab", "Big-Model")),
        ("lab-eu-llama3.1:8b", ("lab-eu", "llama3.1:8b")),
        ("or-", None),
        ("label-x", None),
    ],
)
def test_names(providers, name, parts):
    assert Providers.read(providers({"lab-eu": {}})).split(name) == parts


def test_a_provider_never_captures_another_agents_models(client, providers, model):
    providers({"standin": {"base_url": model.url}})
    assert agent_of(client, "standin-large") == "standin"
    assert agent_of(client, "direct-api:standin-large") == "direct-api"


@pytest.mark.parametrize(("text", "said"), [("{,}", "line 1"), ('{"lab": {}}', '"providers"')])
def test_a_broken_file_is_named_and_spares_other_agents(client, providers, text, said):
    providers().write_text(text)
    with pytest.raises(Refused, match=said):
        client.run("go", model="lab-m")
    assert agent_of(client, "standin-large") == "standin"
    with pytest.raises(Refused, match="nearest names are: standin"):
        client.set_config(alias_model={"quick": "stanin-ultra"})
    assert said in client.models()["dynamicModelBackends"]["direct-api"]["error"]


@pytest.mark.parametrize(("name", "said"), [("or-x", "not set up"), ("direct-api", "<provider>-")])
def test_without_a_file_the_refusal_says_what_to_write(client, name, said):
    with pytest.raises(Refused, match=said):
        client.run("go", model=name)


def test_the_path_can_be_overridden_and_the_file_may_have_a_bom(client, tmp_path, monkeypatch):
    path = tmp_path / "mine.json"
    path.write_text('{"providers":\r\n{"mine": {}}}', "utf-8-sig")
    monkeypatch.setenv("AI_CLI_PROVIDERS_PATH", str(path))
    backend = client.models()["dynamicModelBackends"]["direct-api"]
    assert (backend["providersConfig"], backend["providers"]) == (str(path), ["mine"])


def test_opencode_logins_are_imported_once_when_first_used(client, home, folder, model, key):
    auth = home / ".local/share/opencode/auth.json"
    auth.parent.mkdir(parents=True)
    lab = {"type": "api", "key": key, "baseURL": model.url}
    auth.write_text(json.dumps({"lab": lab, "x": {"type": "oauth"}, "y": {"key": "no url"}}))
    path = home / "config/providers.json"
    client.models()
    assert not path.exists()

    assert client.run("go", work_folder=folder, model="lab-m", wait=100)["status"] == "completed"

    auth.unlink()
    assert Providers.read(path).entries == {"lab": {"base_url": model.url, "api_key": key}}
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600


def test_live_models_and_misspelt_settings(client, providers, model):
    providers({"mute": {"base_url": model.url}}, max_loops=3)
    model.route("/v1/models", raw_json({"data": [{"id": "big"}]}))
    health = check_agent(True, client.host)
    assert [listed.name for listed in health.models] == ["lab-big"]
    assert "max_loops" in health.problems[0] and "HTTP 404" in health.problems[1]


def test_a_failed_refresh_says_why_and_keeps_the_list(client, providers, model, monkeypatch):
    others = {plugin.name for plugin in Host().plugins} - {"direct-api"}
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", ",".join(others))
    providers({"mute": {"base_url": model.url}})
    model.route("/v1/models", raw_json({"data": [{"id": "big"}]}))
    assert "'mute'" in client.models(refresh=True)["agents"]["direct-api"]["refreshError"]

    model.route("/v1/models", raw_json({}, 503))
    listed = client.models(refresh=True)

    assert listed["direct-api"] == ["lab-big"]
    assert "HTTP 503" in listed["agents"]["direct-api"]["refreshError"]


def test_a_key_inside_a_base_url_is_a_secret_too(providers, key):
    url = f"https://me:{key}-1@api.example/v1?api-version=2024-02-15-preview&api-key={key}-2"
    secrets = Secrets(Providers.read(providers(base_url=url, api_key="none")).all_keys())
    assert secrets.redact(url) == re.sub(f"{key}-.", "[redacted]", url)


@pytest.mark.parametrize(
    ("name", "entry", "url"),
    [
        ("OpenAI", {}, "https://api.openai.com/v1/responses"),
        ("work", {"base_url": "https://api.openai.com/v1"}, "https://api.openai.com/v1/responses"),
        ("anthropic", {}, "https://api.anthropic.com/v1/messages"),
        ("deepseek", {}, "https://api.deepseek.com/v1/chat/completions"),
        ("openai", {"base_url": URL}, f"{URL}/chat/completions"),
        ("lab", {"base_url": f"{URL}/responses?v=1"}, f"{URL}/responses?v=1"),
        ("lab", {"base_url": URL[:-3], "apiFormat": "Anthropic-Messages"}, f"{URL}/messages"),
    ],
)
def test_where_requests_go(name, entry, url):
    provider = parse_provider(name, entry | {"key": "k"})
    assert provider.url(provider.format) == url


def test_anthropic_itself_gets_no_bearer_token():
    provider = parse_provider("anthropic", {"key": "k"})
    assert provider.request_headers(provider.format).keys() == {"x-api-key", "anthropic-version"}


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"https_proxy": "proxy.example:1", "all_proxy": "socks4://x:2"}, "http://proxy.example:1"),
        ({"all_proxy": "socks://proxy.example:2"}, "socks5://proxy.example:2"),
        ({"https_proxy": "http://proxy.example:1", "no_proxy": "::1,.example"}, None),
    ],
)
def test_only_the_proxy_that_applies_counts(monkeypatch, variables, chosen):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    proxy = proxy_for(parse_provider("lab", {"base_url": URL, "key": "k"}))
    assert (proxy and str(proxy.url)) == chosen
    httpx2.HTTPTransport(proxy=proxy).close()  # it raises if SOCKS support is not installed
