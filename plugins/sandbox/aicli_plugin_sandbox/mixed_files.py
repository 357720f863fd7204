"""Files that have secrets among settings which a job needs.

Agents read the shell's profile, which would set the withheld variables again.
"""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

MAX_FILES = 60
MAX_BYTES = 100_000  # a larger one is a program

_PROFILES = (
    *(".profile", ".bash_profile", ".bash_login", ".bashrc", ".bash_aliases", ".bashrc.d/*"),
    *(".zshenv", ".zprofile", ".zshrc", ".zlogin", ".oh-my-zsh/custom/*.zsh", ".envrc"),
    *(".config/fish/config.fish", ".config/fish/conf.d/*.fish", ".config/environment.d/*"),
)
_SOURCED = re.compile(r"""(?m)(?:^|[\s;&|\\])(?:\.|source)[ \t]+("[^"\n]+"|[^\s;&|)]+)""")
_WORD = r"""(?:"[^"]*"|'[^']*'|`[^`]*`|\$\([^()]*\)|\\.|[^\s"'`\\;&|()])+"""
# In each, `value` is what is taken out. A name in lower case is a script's own variable.
_IN_SHELL = re.compile(
    rf"(?<![\w$/{{-])(?P<fish>set +-\w+ +)?(?P<name>[A-Z][A-Z0-9_]*)(?(fish) +|=)(?P<value>{_WORD})"
)
_SETTING = re.compile(r"(?m)^(?P<value>\S*?[ \t]*(?P<name>\w+)[ \t]*[=:](?!//)[^\n]+)$")
_SETTINGS_FILES = {
    ".npmrc": _SETTING,
    ".yarnrc.yml": _SETTING,
    ".gradle/gradle.properties": _SETTING,
    ".m2/settings.xml": re.compile(r"<(?P<name>password|passphrase)>(?P<value>[^<]+)"),
}
_REFERENCE = re.compile(r"""["']?\$\{?\w[^"']*["']?""")  # to another variable

Withholds = Callable[[str, str], bool]


def without_secrets(withholds: Withholds) -> Iterator[tuple[str, bytes]]:
    """Each file that has a secret, and its text less that."""

    def blanked(found: re.Match[str]) -> str:
        value = found["value"]
        if _REFERENCE.fullmatch(value) or not withholds(found["name"], value.strip("\"'")):
            return found[0]
        return found[0].removesuffix(value)

    settings = ((str(Path.home() / name), pattern) for name, pattern in _SETTINGS_FILES.items())
    files = [(path, _read(path), pattern) for path, pattern in settings]
    files += [(path, text, _IN_SHELL) for path, text in _profiles().items()]
    for path, text, pattern in files:
        if (kept := pattern.sub(blanked, text)) != text:
            yield path, os.fsencode(kept)


def _profiles() -> dict[str, str]:
    """With the files in the home folder that they read, as far as their names can be told."""
    home, texts = str(Path.home()), dict[str, str]()
    folders = {home, os.environ.get("ZDOTDIR") or home}
    waiting = [
        os.path.join(folder, name)
        for folder in folders
        for pattern in _PROFILES
        for name in glob.glob(pattern, root_dir=folder)
    ]
    while waiting and len(texts) < MAX_FILES:
        if (path := waiting.pop(0)) not in texts and (text := _read(path)):
            texts[path] = text
            words = (word.replace('"', "") for word in _SOURCED.findall(text))
            paths = (os.path.expanduser(os.path.expandvars(word)) for word in words)
            waiting += (path for path in paths if path.startswith(home))
    return texts


def _read(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= MAX_BYTES:
            return os.fsdecode(Path(path).read_bytes())
    return ""
