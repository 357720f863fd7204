"""Which environment variables hold secrets, and which parts of their values are to be redacted."""

import functools
import os
import re
from collections.abc import Container, Iterator, Mapping

# These match a name's words, in capitals and joined by "_". Some words also end longer ones, as
# in PGPASSWORD.
_SECRET_WORD = (
    r"(?:^|_)(?:"
    r"[A-Z0-9]*(?:TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?)"
    r"|(?:API|ACCESS|APP|AUTH|PRIVATE|SECRET)?KEY|(?:API|ACCESS|PRIVATE|SECRET)_KEYS"
    r"|(?:API|ACCESS|AUTH)_TOKENS|(?:SSH|DB)?PASS|CREDS|PAT|JWT|AUTHORIZATION"
    r"|(?:(?<=_)PWD|AUTH|AUTH_CONFIG|COOKIE|CONNECTION_STRING|HEADERS)$"
    r")\d*(?:_|$)"
)
_SETTING = (  # about a secret, or about another kind of key or token
    r"(?:^|_)(?:PUBLIC|PUBLISHABLE|CACHE|SORT|PROJECT)_KEY$"
    r"|_(?:LIMIT|BUDGET|COUNT|SIZE|LENGTH|TTL|TIMEOUT|EXPIRY|EXPIRATION|MS|SECONDS|TYPE|MODE"
    r"|NAME|USER|USERNAME|URL|URI|ENDPOINT|HOST|PORT|REGION|HELPER|PROVIDER|BACKEND|STORE"
    r"|COMMAND|BINDINGS|DESCRIPTOR|MODEL|VERSION|TITLE)$"
    r"|^STARSHIP_SESSION_KEY$|^TIKTOKEN_"
)
_NEEDED_TO_INSTALL = r"PROXY|(?:^|_)(?:INDEX|REGISTRY|MIRROR|CHANNELS?|FIND_LINKS)(?:_|$)"
_GIT_SETTING = r"GIT_CONFIG_(?:KEY|VALUE)_\d+"  # git refuses to run if one of them is missing
_URL_PASSWORD = r"://[^\s/:@]*:([^\s/]+)@"
_SWITCHES = ("", "0", "1", "true", "false", "yes", "no", "on", "off")


def is_secret(name: str, value: str) -> bool:
    """Whether an environment variable holds a key, a token, a password or the like.

    The words of its name decide: GITHUB_TOKEN does, and MAX_THINKING_TOKENS does not. A URL with a
    password in it is a secret under any name, except that of a proxy or a package index, without
    which nothing could be installed.
    """
    if value.lower() in _SWITCHES or not (_names_a_secret(name) or _url_passwords(value)):
        return False
    words = _words(name)
    if re.fullmatch(_GIT_SETTING, words):
        return False
    return _names_a_secret(name) or not re.search(_NEEDED_TO_INSTALL, words)


def secret_values(variables: Mapping[str, str | None], keys: Container[str] = ()) -> Iterator[str]:
    """What is to be redacted of these variables. `keys` names more that may hold a key.

    A proxy's password is included, though it has to be passed on. The path of a key file is not.
    """
    for name, given in variables.items():
        value = os.fsencode(given or "").decode(errors="replace").strip()  # as output is read
        yield from _url_passwords(value)
        if is_secret(name, value):
            if not _is_path(value):
                yield value
                # As in "Bearer KEY", or the lines of a PEM file, which a tool may show numbered.
                yield from (word for word in value.split() if re.fullmatch(r"[\w+/=.~-]+", word))
        elif name in keys and not re.search(_SETTING, _words(name)) and not _is_path(value):
            yield from (word for word in value.split() if "://" not in word)


@functools.lru_cache(1024)  # a supervisor asks about each variable many times
def _names_a_secret(name: str) -> bool:
    words = _words(name)
    return bool(re.search(_SECRET_WORD, words)) and not re.search(_SETTING, words)


def _url_passwords(value: str) -> list[str]:
    return re.findall(_URL_PASSWORD, value) if "@" in value else []


def _is_path(value: str) -> bool:
    """A key in base64 may have slashes too, but no extension."""
    looks_like_one = re.fullmatch(r"(?!.*://).*[/\\][\w.-]*\.\w{2,5}", value)
    return bool(looks_like_one) or os.path.exists(os.path.expanduser(value))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).upper()
