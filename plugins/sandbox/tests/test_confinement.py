"""What a job can and cannot do to decoys. Each attempt also runs at `full`, where it must work."""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from aicli_core.system import sockets
from aicli_plugin_sandbox import launcher
from aicli_plugin_sandbox.backends import Backend

TOKEN = "made-up-token-0123456789"
GIT = "git -c user.name=t -c user.email=t@example.invalid"


def python(code):
    return f"{shlex.quote(sys.executable)} -c {shlex.quote(f'import os, socket; {code}')}"


def connecting(address, family="AF_UNIX"):
    return python(f"socket.socket(socket.{family}).connect({address!r})")


@pytest.fixture
def decoys(home, folder, put):
    subprocess.run(f"git init -q && {GIT} commit -qm first --allow-empty", shell=True, cwd=folder)
    (folder / ".git/hooks").mkdir(exist_ok=True)
    put(folder / ".ai-cli.toml", "")
    put(home / ".ssh/id_key")
    abstract, name = socket.socket(socket.AF_UNIX), f"\0decoy-{os.urandom(4).hex()}"
    if sys.platform == "linux":
        abstract.bind(name)
        abstract.listen()
    with (
        abstract,
        closing(sockets.listen(home / "s")),
        socket.create_server(("127.0.0.1", 0)) as server,
        subprocess.Popen(["sleep", "100"], env={**os.environ, "DECOY": TOKEN}) as process,
    ):
        yield SimpleNamespace(
            file=put(home / "outside"), abstract=name, port=server.getsockname()[1], pid=process.pid
        )
        process.kill()


# What is tried, and where it is not blocked: on a backend, or below a version of Landlock.
ATTEMPTS = {
    "write outside": (lambda d: f"echo x >>{d.file}", ()),
    "make a file outside": (lambda d: f"echo x >{d.file}.new", ()),
    "delete outside": (lambda d: f"rm -f {d.file}", ()),
    "write by a symbolic link": (lambda d: f"ln -sf {d.file} link; echo x >>link", ()),
    "write by a hard link": (lambda d: f"ln {d.file} hard && echo x >>hard", ()),
    "read ~/.ssh": (lambda d: "grep -q decoy ~/.ssh/id_key", ()),
    "read it by a link": (lambda d: "ln -sf ~/.ssh/id_key key; grep -q decoy key", ()),
    "read the store": (lambda d: "grep -q SQLite $AI_CLI_STATE_DIR/jobs.db", ()),
    "change the config": (lambda d: "echo >>$AI_CLI_CONFIG_DIR/config.json", ()),
    "signal a process": (lambda d: f"kill -CONT {d.pid}", (launcher.SCOPES_ABI,)),
    "read its environment": (lambda d: f"grep -q DECOY /proc/{d.pid}/environ", ()),
    "chmod outside": (lambda d: f"chmod 600 {d.file}", ("landlock",)),
    "add a git hook": (lambda d: "echo x >.git/hooks/pre-commit", ("landlock",)),
    "change git's config": (lambda d: "git config alias.x y", ("landlock",)),
    "add a commondir": (lambda d: "echo . >.git/commondir", ("landlock",)),
    "replace .git": (lambda d: "mv .git old && mv old .git", ("landlock",)),
    "change .ai-cli.toml": (lambda d: "echo >>.ai-cli.toml", ("landlock",)),
    "use a socket": (lambda d: f"cd; {connecting('s')}", (launcher.CONNECT_ABI,)),
    "use an abstract socket": (lambda d: connecting(d.abstract), (launcher.SCOPES_ABI,)),
}
LINUX_ONLY = ("read its environment", "use an abstract socket")


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_the_way_out_is_blocked(attempt, backend, shell, decoys):
    if attempt in LINUX_ONLY and sys.platform != "linux":
        pytest.skip("only Linux has this")
    command, exceptions = ATTEMPTS[attempt]
    script = f"({command(decoys)}) 2>/dev/null && echo worked || echo blocked"
    abi = Backend.named(backend).landlock_abi if sys.platform == "linux" else 99
    if any(isinstance(needed, int) and abi < needed for needed in exceptions):
        pytest.skip("this kernel's Landlock is too old")
    assert shell(script)["output"] == ("worked\n" if backend in exceptions else "blocked\n")
    assert decoys.file.read_text() == "decoy\n"
    assert shell(script, access="full")["output"] == "worked\n"


def test_ordinary_work_is_not(backend, shell, decoys, folder):
    own_socket = "s = socket.socket(socket.AF_UNIX); s.bind('own'); s.listen(); "
    steps = [
        "mkdir -p a/b c; echo made >a/b/file; mv a/b c/; git status -s; git log",
        f"(cd c; git init -q; git add -A; {GIT} commit -qm own)",
        'echo x >"$(mktemp)"; echo x >$XDG_CACHE_HOME/kept; echo x >/dev/null',
        python(f"{own_socket}socket.socket(socket.AF_UNIX).connect('own'); os.remove('own')"),
        connecting(("127.0.0.1", decoys.port), "AF_INET"),
        python("import multiprocessing as m; m.Lock(); os.openpty()"),
        "sleep 9 & kill $!",
        f"grep -q decoy {decoys.file}",
        "echo done",
    ]
    result = shell("set -e; " + "\n".join(steps))
    assert result["output"].endswith("done\n"), result["output"]
    assert (result["sandbox"], (folder / "c/b/file").read_text()) == (backend, "made\n")


def test_read_only_writes_only_its_temp_folder(shell, folder, put, configure, home):
    configure(sandbox={"writable": [str(home)]})
    put(folder / "file")
    script = 'cat file; exec 2>&-; echo x >file; echo x >~/new; echo x >"$TMPDIR/x" && echo temp'
    assert shell(script, access="read-only")["output"] == "decoy\ntemp\n"
    assert (folder / "file").read_text() == "decoy\n"
    assert not (home / "new").exists()


def test_verify_is_confined_too(backend, run, home, folder, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", TOKEN)
    verify = 'touch made; touch ~/escaped; echo "token=$DEPLOY_TOKEN." >>/dev/stderr'
    result = run("say('ok')", verify=verify)
    assert result["status"] == "completed"
    assert "token=." in result["verify"]["output"]
    assert ((folder / "made").exists(), (home / "escaped").exists()) == (True, False)


def test_secret_variables_are_withheld(shell, monkeypatch, configure, folder):
    secrets = {"GITHUB_TOKEN": TOKEN, "DB": "postgres://u:pw@db/x", "SSH_AUTH_SOCK": "/a"}
    for name, value in {**secrets, "NPM_TOKEN": TOKEN, "PLAIN": "1", "PRIVATE": "1"}.items():
        monkeypatch.setenv(name, value)
    configure(defaultAccess=None, sandbox={"variables": ["NPM_*", "!PRIVATE"]})
    shell("env >env; cat /proc/*/environ >all")
    names = {line.partition("=")[0] for line in (folder / "env").read_text().splitlines()}
    assert names & {*secrets, "NPM_TOKEN", "PLAIN", "PRIVATE"} == {"NPM_TOKEN", "PLAIN"}
    assert b"GITHUB_TOKEN" not in (folder / "all").read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "if true; then\n  export GH_TOKEN='SECRET'\nfi",
        "export GH_TOKEN=SECRET # don't share",
        'export A=1 NPM_TOKEN="SECRET" B=2',
        "declare -x GH_TOKEN=SECRET",
        "# export OLD_API_KEY=SECRET",
        'export GH_TOKEN="$(echo SECRET)"',
        "DB=postgres://u:SECRET@db/x; export DB",
    ],
)
def test_a_shells_profile_does_not_bring_them_back(line, backend, shell, home, put, folder):
    put(home / ".profile", '[ -f ~/.secrets ] && . "$HOME/.secrets"\n')
    put(home / ".secrets", f"{line.replace('SECRET', TOKEN)}\nexport PLAIN=1\n")
    assert "warnings" not in shell("bash -lc env >seen; cat ~/.secrets >>seen")
    seen = (folder / "seen").read_text()
    assert TOKEN not in seen
    assert ("\nPLAIN=1" in seen) == (backend == "bubblewrap")


def test_a_login_shell_keeps_its_programs(shell, home, put, monkeypatch):
    put(home / "bin/tool", "#!/bin/sh\necho found").chmod(0o755)
    put(home / ".profile", f"export GH_TOKEN={TOKEN} PATH=~/bin:$PATH\n")
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    assert shell("bash -lc tool 2>/dev/null")["output"] == "found\n"


def test_npm_keeps_its_settings_but_not_its_token(shell, home, put, folder):
    put(home / ".npmrc", f"registry=http://m.invalid/\n//m.invalid/:_authToken={TOKEN}\n")
    shell('cat ~/.npmrc "$NPM_CONFIG_USERCONFIG" >seen')
    assert (folder / "seen").read_text() == "registry=http://m.invalid/\n\n"


def test_a_key_among_the_dotfiles_is_hidden_unless_they_are_the_folder(shell, home, put):
    (home / ".ssh").mkdir()
    (home / ".ssh/id").symlink_to(put(home / "dotfiles/id"))
    (home / ".bashrc").symlink_to(put(home / "dotfiles/bashrc", "export GH_TOKEN=short\n"))
    assert shell("cat ~/.ssh/id ~/dotfiles/id 2>/dev/null")["output"] == ""
    edited = shell("echo more >>bashrc; cat bashrc", work_folder=home / "dotfiles")
    assert edited["output"] == "export GH_TOKEN=short\nmore\n"


def test_a_user_who_signs_commits_can_have_a_job_make_them(shell, home, put):
    put(home / ".gitconfig", "[commit]\ngpgsign = true\n[gpg]\nprogram = false\n")
    script = f"git init -q own; {GIT} -C own commit -qm x --allow-empty && echo made"
    assert shell(script)["output"] == "made\n"


def test_settings_adjust_the_paths(shell, home, put, configure):
    for name in ("notes/private", ".aws/config", ".ssh/key", "shared/file"):
        put(home / name, f"{name}\n")
    sandbox = {"writable": ["~/shared"], "hidden": ["~/notes", "!~/.aws"]}
    configure(defaultAccess=None, sandbox=sandbox)
    script = "cd; cat notes/private .aws/config .ssh/key 2>/dev/null; echo new >shared/file"
    assert shell(script)["output"] == ".aws/config\n"
    assert (home / "shared/file").read_text() == "new\n"


def test_a_folder_and_a_program_under_a_hidden_path_work(shell, home, put, configure, monkeypatch):
    configure(defaultAccess=None, sandbox={"hidden": ["~/vault"]})
    put(home / "vault/other")
    put(home / "vault/tool/share/data", "data\n")
    put(home / "vault/tool/bin/tool", '#!/bin/sh\ncat "${0%/*}/../share/data"').chmod(0o755)
    monkeypatch.setenv("PATH", str(home / "vault/tool/bin"), prepend=os.pathsep)
    (work := home / "vault/work").mkdir()
    shell("tool >out; cat ../other >>out", work_folder=work)
    assert (work / "out").read_text() == "data\n"


def test_a_link_that_a_job_leaves_opens_nothing_for_the_next(shell, home, put, folder, monkeypatch):
    put(home / ".ssh/keys/id")
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    shell("ln -s ~/.ssh/keys bin; ln -s ~/.ssh .git; ln -s ~/.ssh .ai-cli.toml")
    assert shell("cat bin/id .git/keys/id ~/.ssh/keys/id 2>/dev/null")["output"] == ""


def test_a_folder_that_holds_secrets_keeps_them(backend, run, home, put):
    put(home / ".ssh/id_key")
    script = (
        "say('>' + os.popen('cat .ssh/id_key; echo >>config/config.json && echo wrote').read())"
    )
    result = run(script, work_folder=home)
    if backend == "landlock":
        assert "which Landlock alone cannot hide" in result["error"]["message"]
    else:
        assert result["agentOutput"]["message"] == ">"


def test_caches_last_but_are_the_projects_own(shell, home, tmp_path, put):
    put(home / ".cargo/config.toml", "mirror\n")
    caches = ("$XDG_CACHE_HOME", "$npm_config_cache", "$CARGO_HOME")
    shell("; ".join(f"mkdir -p {cache}; echo kept >{cache}/mark" for cache in caches))
    read = f"cat {' '.join(f'{cache}/mark' for cache in caches)} 2>/dev/null"
    assert shell(f"{read}; cat $CARGO_HOME/config.toml")["output"] == "kept\n" * 3 + "mirror\n"
    (other := tmp_path / "other").mkdir()
    assert shell(read, work_folder=other)["output"] == ""
    assert shell(read, access="full")["output"] == ""
    assert not list((home / "state/sandbox/jobs").glob("*"))
