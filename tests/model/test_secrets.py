"""Which variables are secrets."""

import pytest

from aicli_core.api import is_secret

SECRET_NAMES = """
    OPENAI_API_KEY GITHUB_TOKEN GH_PAT AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN
    AWS_BEARER_TOKEN_BEDROCK PGPASSWORD MYSQL_PWD DB_PASS SSHPASS GOOGLE_APPLICATION_CREDENTIALS
    SECRET_KEY_BASE npm_config__authToken NPM_CONFIG__AUTH stripeApiKey MISTRAL_APIKEY API_KEY2
    UV_INDEX_CORP_PASSWORD CARGO_REGISTRY_TOKEN DOCKER_AUTH_CONFIG OTEL_EXPORTER_OTLP_HEADERS
    AZURE_STORAGE_CONNECTION_STRING TF_TOKEN_app_terraform_io
"""
HARMLESS_NAMES = """
    PATH PWD OLDPWD TOKENIZERS_PARALLELISM MAX_THINKING_TOKENS CLAUDE_CODE_MAX_OUTPUT_TOKENS
    KEYBOARD_LAYOUT GIT_CONFIG_KEY_0 GIT_AUTHOR_NAME GIT_ASKPASS XAUTHORITY SSH_AUTH_SOCK MONKEY
    PYTHON_KEYRING_BACKEND TOKEN_LIMIT OAUTH_TOKEN_URL CLAUDE_CODE_API_KEY_HELPER_TTL_MS
    STRIPE_PUBLISHABLE_KEY GCM_CREDENTIAL_STORE TIKTOKEN_CACHE_DIR COMPASS_HOME BYPASS_CACHE
"""
WITH_PASSWORD = "https://ada:hunter2@example.test/simple"


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_names_of_secrets(name):
    assert is_secret(name, "some-value")


@pytest.mark.parametrize("name", HARMLESS_NAMES.split())
def test_harmless_names(name):
    assert not is_secret(name, "some-value")


def test_a_switch_is_no_secret():
    assert not is_secret("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1")


def test_a_url_is_a_secret_if_it_has_a_password():
    assert is_secret("DATABASE_URL", "postgres://ada:hunter2@localhost/db")
    assert is_secret("REDIS", "redis://:hunter2@localhost")
    assert is_secret("OAUTH_TOKEN_URL", WITH_PASSWORD)
    assert not is_secret("DATABASE_URL", "postgres://ada@localhost:5432/db?owner=a@b")


@pytest.mark.parametrize(
    "name", ["https_proxy", "GOPROXY", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "npm_config_registry"]
)
def test_what_installs_need_is_no_secret(name):
    assert not is_secret(name, WITH_PASSWORD)
