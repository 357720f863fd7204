"""A project runs in its copy as it does in the folder, in each way of giving a copy."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")

# What setuptools installs for a project without a `src` folder.
FINDER = """
import sys
from importlib.util import spec_from_file_location
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {!r}) if name == "pkg" else None
sys.meta_path.append(Finder)
"""
IMPORT = '-c "import pkg; print(pkg.X)"'


@pytest.fixture
def venv(repo, commit, put):
    """Makes an environment in which the project is an editable install, with a script."""
    put(repo / "src/pkg/__init__.py", "X = 'original'\n")
    put(repo / ".gitignore", "__pycache__\n")
    commit()

    def venv(place, by_finder=False):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", place], check=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(place)}))
        put(packages / "project.pth", "import finder\n" if by_finder else f"{repo}/src\n")
        put(packages / "finder.py", FINDER.format(f"{repo}/src/pkg/__init__.py"))
        put(place / "bin/tool", f"#!{place}/bin/python\nimport pkg; print(pkg.X)\n", 0o755)
        put(place / ".gitignore", "*\n")
        for number in range(300):
            put(packages / f"library/{number}.py")
        return place

    return venv


@pytest.fixture
def node_modules(repo, commit, put):
    put(repo / ".gitignore", "node_modules\n.env\nout\n")
    put(repo / "packages/app/index.js", "original\n")
    commit()
    for number in range(300):
        put(repo / f"node_modules/library/{number}.js", "installed\n")
    (repo / "node_modules/app").symlink_to("../packages/app")
    (repo / "node_modules/absolute").symlink_to(repo / "packages/app")
    put(repo / ".env", f"DATA={repo}/packages\n", 0o600)
    return repo / "node_modules"


def test_an_editable_install_in_the_folder(way, repo, venv, output, contents, monkeypatch, client):
    monkeypatch.setenv("PATH", str(venv(repo / ".venv") / "bin"), prepend=os.pathsep)
    before = contents(repo)
    verify = f"python {IMPORT}; tool; {repo}/.venv/bin/python -I {IMPORT}; touch .venv/bin/more"
    result = output("echo 'X = \"copy\"' > src/pkg/__init__.py; .venv/bin/tool", verify=verify)
    assert result["output"] + result["verify"]["output"] == "copy\n" * 4
    assert (result["changes"]["files"], result.get("warnings")) == (["src/pkg/__init__.py"], None)
    assert contents(repo) == before
    client.tool("changes")(result["pid"], "apply")
    assert client.cleanup_processes()["removed"] == 1
    assert not os.path.exists(result["workdir"])


@pytest.mark.parametrize("by_finder", [False, True])
def test_an_environment_outside_imports_the_copy(way, venv, output, tmp_path, by_finder):
    place = venv(tmp_path / "outside", by_finder)
    verify = f"{place}/bin/tool; PYTHONPATH=other {place}/bin/python {IMPORT}"
    result = output("echo 'X = \"copy\"' > src/pkg/__init__.py", verify=verify)
    assert result["verify"]["output"] == "copy\ncopy\n"


def test_an_isolated_python_outside_never_passes(way, venv, run, tmp_path):
    verify = f"{venv(tmp_path / 'outside')}/bin/python -I {IMPORT}"
    result = run("write('src/pkg/__init__.py', 'broken(')", worktree=True, verify=verify, repairs=0)
    assert result["status"] == "failed"
    assert "project.pth" in str(result) or "SyntaxError" in str(result)


@pytest.mark.parametrize(
    ("recipe", "runs"),
    [
        ("PYTHONPATH=tests python {IMPORT}", False),
        ("python -I {IMPORT}", False),
        ("cd {repo} && python {IMPORT}", False),
        ("PYTHONPATH=$PWD/src python {IMPORT}", True),
        ("PYTHONPATH=tests:$PYTHONPATH python {IMPORT}", True),
        ("# was: cd {repo}\ncat {repo}/data/empty; python {IMPORT}", True),
    ],
)
def test_a_script_tests_the_copy_or_is_refused(
    repo, venv, run, put, changes, tmp_path, monkeypatch, recipe, runs
):
    monkeypatch.setenv("PATH", str(venv(tmp_path / "outside") / "bin"), prepend=os.pathsep)
    put(repo / "data/empty")
    put(repo / ".git/info/exclude", "data\n")
    put(repo / "test", "#!/bin/sh\nsh scripts/inner.sh\n", 0o755)
    put(repo / "scripts/inner.sh", recipe.format(IMPORT=IMPORT, repo=repo))
    script = "write('src/pkg/__init__.py', 'X = \"copy\"')"
    result = run(script, worktree=True, verify="./test", repairs=0)
    if runs:
        assert result["verify"]["output"] == "copy\n"
    else:
        assert result["status"] == "failed"
        assert "not the job's copy" in result["error"]["message"]
        assert "scripts/inner.sh" in result["error"]["message"]
        with pytest.raises(Refused, match="failed verify"):
            changes(result["pid"], "apply")


# Ways in which a project's own Python can lead to the folder, and whether it can be redirected.
DETOURS = {
    "sys.path.insert(0, REPO + '/src'); import pkg": True,
    "os.chdir(REPO + '/src'); sys.path.insert(0, ''); import pkg": True,
    "sys.path.insert(0, REPO); import src.pkg": True,
    "subprocess.run([sys.executable, REPO + '/run.py'], env={'PATH': ''}, check=True)": True,
    "runpy.run_path(REPO + '/src/pkg/__init__.py')": False,
    "subprocess.run([sys.executable, REPO + '/src/pkg/__init__.py'], env={'PATH': ''})": False,
}


@pytest.mark.parametrize("python", ["../outside/bin/python", ".venv/bin/python -I"])
def test_python_that_is_led_to_the_folder_runs_the_copy_or_nothing(repo, venv, put, output, python):
    venv(Path(os.path.normpath(repo / python)).parents[1])
    put(repo / "src/pkg/__init__.py", "print('original')")
    put(repo / "run.py", "import pkg")
    for number, detour in enumerate(DETOURS):
        put(repo / f"{number}.py", f"import os, runpy, subprocess, sys; REPO = '{repo}'; {detour}")
    each = (f"{repo}/{python} {n}.py 2>&1 | tail -1" for n in range(len(DETOURS)))
    verify = "; ".join(each).replace(f"{repo}/..", str(repo.parent))
    result = output("echo 'print(\"copy\")' > src/pkg/__init__.py", verify=verify)
    lines = result["verify"]["output"].splitlines()
    for line, is_redirected in zip(lines, DETOURS.values(), strict=True):
        assert line == "copy" if is_redirected else "not the job's copy" in line


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node_that_is_led_to_the_folder_loads_the_copy(repo, put, output, tmp_path):
    (tmp_path / "linked").symlink_to(repo)
    for name in ("a.cjs", "a.mjs"):
        put(repo / name, "console.log('original')")
    put(
        repo / "test.cjs",
        f"require('{tmp_path}/linked/a.cjs'); import('{tmp_path}/linked/a.mjs');"
        f"eval(require('fs').readFileSync('{repo}/a.cjs', 'utf8'))",
    )
    verify = (
        "node test.cjs && CI=1 NODE_OPTIONS=--no-warnings node test.cjs && "
        "sh -c ':; NODE_OPTIONS=--no-warnings echo whole'"
    )
    result = output("echo 'console.log(\"copy\")' | tee a.cjs a.mjs", verify=verify)
    assert result["verify"]["output"] == "copy\n" * 6 + "whole\n"


def test_packages_that_are_written_for_a_test_count(repo, output):
    result = output(
        "for at in fixture server .; do mkdir -p $at/node_modules; echo > $at/node_modules/a.js; "
        "done; echo > server/node_modules/.package-lock.json"
    )
    assert result["changes"]["files"] == ["fixture/node_modules/a.js"]


def test_ignored_files_are_there_and_private(way, repo, node_modules, output, contents, client):
    before = contents(repo)
    first = output(
        "echo copy > packages/app/index.js; . ./.env; ls -l .env | cut -c 1-10; "
        "cat node_modules/app/* node_modules/absolute/* $DATA/app/* node_modules/library/1.js; "
        "echo changed > node_modules/library/1.js; rm node_modules/library/2.js",
        verify="test ! -e node_modules/library/2.js",
    )
    assert first["output"] == "-rw-------\ncopy\ncopy\ncopy\ninstalled\n"
    assert (first["changes"]["files"], first.get("warnings")) == (["packages/app/index.js"], None)
    assert contents(repo) == before
    (repo / ".env").write_text("newer\n")
    second = output("cat .env node_modules/library/1.js", session_id=first["session_id"])
    assert second["output"] == "newer\nchanged\n"
    client.tool("changes")(second["pid"], "apply")
    assert client.cleanup_processes()["removed"] == 2


def test_carried_files_count_only_once_edited(way, repo, node_modules, output, put, client):
    for number in range(300):
        put(repo / f"out/{number}")
    untouched = output("rm .gitignore; git add -A")
    assert untouched["changes"]["files"] == [".gitignore"]
    edited = output("echo KEY=1 >> .env; echo report > out/report")
    assert edited["warnings"][0].endswith("are not in changes: .env, out/.")
    assert Path(edited["workdir"], "out/report").read_text() == "report\n"
    assert edited["pid"] in [kept["pid"] for kept in client.cleanup_processes()["kept"]]


def test_the_folders_full_path_means_the_copy(way, repo, output, home, put, tmp_path, monkeypatch):
    (home / "link").symlink_to(repo)
    put(tmp_path / "work-2/file", "sibling\n")
    tool = put(repo / "tool", "#!/bin/sh\necho original\n", 0o755)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/linked").symlink_to(tool)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PROJECT", str(repo))
    result = output(
        f"echo > {repo}/one; echo > ~/link/two; echo > $PROJECT/three; echo 'echo copy' >> tool",
        verify=f"cd {repo} && ls one two three && cat {repo}-2/file && linked",
    )
    assert result["verify"]["output"] == "one\nthree\ntwo\nsibling\noriginal\ncopy\n"
    assert result["changes"]["files"] == ["one", "three", "tool", "two"]
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "tool"]


@pytest.fixture
def submodule(repo, git, commit, tmp_path):
    git("clone", repo, tmp_path / "library")
    git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "lib")
    commit()
    return repo / "lib"


def test_a_submodule(way, repo, submodule, git, output, changes, put, client):
    put(submodule / ".gitignore", "built\n")
    put(submodule / "built", "built\n")
    script = "git status -s; git submodule status; git -C lib status -sb | tail -1; cat lib/built"
    expected = subprocess.check_output(script, shell=True, cwd=repo, text=True)
    result = output(f"{script}; git -C lib clean -qf; echo more >> lib/a.txt; echo > lib/new")
    assert result["output"] == expected
    assert result["changes"]["files"] == ["lib/a.txt", "lib/new"]
    changes(result["pid"], "apply")
    assert git("status", "-s", cwd=submodule) == b" M a.txt\n?? .gitignore\n?? new\n"


@pytest.mark.parametrize(
    "command", ["git -C lib stash -uq", "git -C lib reset -q --hard", "git submodule update -f"]
)
def test_git_leaves_the_users_work_in_a_submodule(
    way, submodule, commit, output, changes, put, command
):
    file = submodule / "a.txt"
    put(file, file.read_text().replace("line 2\n", "committed\n"))
    commit(cwd=submodule)
    mine = put(file, file.read_text().replace("line 9\n", "edited\n")).read_text()
    put(submodule / "notes", "mine\n")
    changes(output(f"{command}; echo agent >> lib/a.txt")["pid"], "apply")
    assert (file.read_text(), (submodule / "notes").read_text()) == (f"{mine}agent\n", "mine\n")


def test_a_submodule_that_git_removed_is_left_to_the_user(repo, submodule, git, output, changes):
    (submodule / "notes").write_text("mine\n")
    result = output("git rm -qf lib")
    assert "removed the submodule lib," in result["warnings"][-1]
    changes(result["pid"], "apply")
    assert sorted(os.listdir(submodule)) == [".git", "a.txt", "notes"]
    git("add", ".gitmodules")
    git("rm", "-f", "lib")
    assert git("status", "-s") == b"M  .gitmodules\nD  lib\n"


def test_a_fetch_in_a_submodule_prints_no_error(choose, submodule, commit, output, put, tmp_path):
    choose("mounted")
    put(tmp_path / "library/newer")
    commit("Newer", cwd=tmp_path / "library")
    result = output("cd lib; git fetch -q 2>&1; git log -1 --format=%s origin/main")
    assert result["output"] == "Newer\n"


def test_identity_hooks_and_filters(way, repo, git, commit, output, home, put):
    put(home / "work.inc", "[user]\nname = At Work\nemail = work@localhost\n")
    put(
        home / ".gitconfig", f'[user]\nname = Home\n[includeIf "gitdir:{repo}/"]\npath = work.inc\n'
    )
    put(repo / ".gitignore", "tools\n")
    put(repo / "tools/shout", "#!/bin/sh\ntr a-z A-Z\n", 0o755)
    put(repo / ".gitattributes", "*.loud filter=shout\n")
    git("config", "filter.shout.clean", "tools/shout")
    commit()
    put(repo / ".git/hooks/post-commit", f"#!/bin/sh\necho > {repo}/hook-ran\n", 0o755)
    result = output("echo hi > a.loud; git add .; git commit -qm A; git show --format=%an | cat")
    assert result["output"].startswith("At Work\n") and result["output"].endswith("+HI\n")
    assert result["changes"]["files"] == ["a.loud", "hook-ran"]
    assert not (repo / "hook-ran").exists()


def test_base(way, repo, submodule, git, commit, output, changes, put):
    git("branch", "old")
    put(submodule / "later")
    commit(cwd=submodule)
    put(repo / "later")
    commit()
    put(repo / "untracked")
    put(repo / ".git/info/exclude", ".env\n")
    put(repo / ".env")
    with (repo / "a.txt").open("a") as file:
        file.write("uncommitted\n")
    script = "git status -sb; ls .env * | xargs; tail -1 a.txt; echo > new"
    result = output(script, base="old", worktree=None)
    assert result["output"] == "## old\n.env a.txt lib: a.txt\nline 20\n"
    assert result["changes"]["files"] == ["new"]
    changes(result["pid"], "apply", force=True)
    assert git("status", "-s") == b" M a.txt\n?? new\n?? untracked\n"


def test_a_base_that_cannot_work_is_refused(repo, start, work, run):
    for base in ("nowhere", "--all", " ", "HEAD:a.txt"):
        with pytest.raises(Refused, match="is no commit"):
            start("pass", base=base)
    with pytest.raises(Refused, match="base needs a worktree"):
        start("pass", base="main", worktree=False)
    second = run("pass", base="main", session_id=work("write('one')")["session_id"])
    assert "without the unapplied changes" in second["error"]["message"]


def test_jobs_that_a_job_starts_work_on_its_copy(way, repo, node_modules, work, contents):
    before = contents(repo)
    inner = (
        "write('NAME')\n"
        "shown = 'cat node_modules/library/[12].js node_modules/absolute/*; git log --format=%s'\n"
        "say(subprocess.check_output(shown, shell=True, text=True))"
    )
    result = work(
        "said = ''; write('packages/app/index.js', 'outer\\n')\n"
        "write('node_modules/library/1.js', 'outer\\n')\n"
        f"folder = {str(repo)[:5]!r} + {str(repo)[5:]!r}\n"
        "for name, flags in (('here', []), ('apart', ['--worktree'])):\n"
        f"    script = {inner!r}.replace('NAME', name)\n"
        "    done = ai_cli('run', '--model=standin', '--wait', '--cwd', folder, *flags, script)\n"
        "    assert not done.returncode, done\n"
        "    job = json.loads(done.stdout); said += job['agentOutput']['message']\n"
        "assert 'b/apart' in ai_cli('diff', job['pid']).stdout; say(said)"
    )
    assert answer(result).split() == ["outer", "installed", "outer", "More", "First"] * 2
    assert result["changes"]["files"] == ["here", "packages/app/index.js"]
    assert contents(repo) == before


def test_an_ignored_checkout_is_there_without_its_git(way, repo, git, output, put, contents):
    put(repo / ".gitignore", "trees\n")
    git("worktree", "add", "--detach", "trees/other")
    before = contents(repo)
    result = output("cd trees/other; tail -1 a.txt; ! git rm -q --cached a.txt")
    assert (result["output"], result.get("warnings")) == ("line 20\n", None)
    assert contents(repo) == before


def test_a_huge_ignored_file_is_copied_on_write_or_stays_behind(repo, work, put):
    put(repo / ".gitignore", "data\n")
    with (repo / "data").open("wb") as file:
        file.truncate(6 * 10**9)
    can_clone = not subprocess.run(["cp", "--reflink=always", "a.txt", "b"], cwd=repo).returncode
    result = work("say(str(os.path.exists('data') and os.write(os.open('data', 1), b'x')))")
    with (repo / "data").open("rb") as file:
        assert file.read(1) == b"\0"
    if can_clone or sys.platform == "darwin":
        assert answer(result) == "1"
    else:
        assert answer(result) == "False"
        assert result["warnings"][0].endswith("These were left out: data.")
    shutil.rmtree(result["workdir"])


def test_an_ignored_folder_can_be_removed(way, repo, node_modules, output, contents):
    before = contents(repo)
    script = "rm -r ./node_modules/ a.txt; mkdir node_modules; ls -A node_modules"
    result = output(f"! rm node_modules; {script}", verify="! rm -r node_modules absent")
    assert (result["output"], result["changes"]["files"]) == ("", ["a.txt"])
    assert contents(repo) == before


def test_where_overlays_fail_the_copy_is_cloned(
    choose, node_modules, output, put, home, monkeypatch
):
    choose("mounted")
    script = f'! grep -q "{home}/[^ ]* overlay" /proc/self/mounts && exec bwrap "$@"'
    monkeypatch.setenv("AI_CLI_BWRAP", str(put(home / "bwrap", f"#!/bin/sh\n{script}", 0o755)))
    result = output(f"pwd -P; cat node_modules/library/1.js; touch {home}/x || :")
    assert result["output"] == f"{result['workdir']}\ninstalled\n"
    assert not (home / "x").exists()


def test_only_a_mounted_copy_is_at_the_folders_path(way, repo, node_modules, output):
    result = output("pwd -P")
    assert result["output"].strip() == (str(repo) if way == "mounted" else result["workdir"])
    assert Path(result["workdir"], "node_modules/library").exists() == (way != "mounted")


@pytest.mark.parametrize("is_full_path", [False, True])
def test_what_is_hidden_in_the_folder_is_hidden_in_the_copy(
    choose, repo, node_modules, configure, output, home, is_full_path
):
    choose("mounted")
    hidden = str(repo / ".env") if is_full_path else ".env"
    configure(defaultAccess="workspace", sandbox={"hidden": [hidden]})
    result = output(f"cat .env {home}/state/worktrees/*/*/work/.env || :; cat packages/app/*")
    assert result["output"] == "original\n"
