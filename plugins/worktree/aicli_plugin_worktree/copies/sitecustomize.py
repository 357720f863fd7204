"""Makes any Python that a job starts import from the job's copy, in place of the user's folder.

An editable install, a `conftest.py` or a change of directory may lead to that folder. This file is
copied to a folder on PYTHONPATH, with the paths filled in. It has to work on every Python 3.
"""
# mypy: ignore-errors

import os
import sys

FOLDERS, COPY = [], ""
HERE = os.path.dirname(os.path.abspath(__file__))


def _in_copy(path):
    """A Python that is itself installed in the folder keeps its own files."""
    real = os.path.realpath(path) + os.sep
    for folder in reversed(FOLDERS):
        homes = (os.path.realpath(home) + os.sep for home in (sys.prefix, sys.base_prefix))
        own = (
            home for home in homes if home.startswith(folder + os.sep) and home != folder + os.sep
        )
        if real.startswith(folder + os.sep) and not real.startswith((COPY + os.sep, *own)):
            return (COPY + real[len(folder) :]).rstrip(os.sep)
    return path


def _path_hook(entry):
    """For an entry of `sys.path` or of a package's `__path__`, whenever it was added."""
    if _in_copy(entry) == entry:
        raise ImportError
    for hook in sys.path_hooks:
        try:
            return hook(_in_copy(entry))
        except ImportError:
            pass
    return None  # the copy has no such folder


class _Finder:
    """For installs that map each package to its folder, and so are not on `sys.path`."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        for finder in () if path else sys.meta_path:
            is_other = (
                hasattr(finder, "find_spec") and getattr(finder, "__module__", "") != __name__
            )
            spec = finder.find_spec(name, None, target) if is_other else None
            if spec and spec.has_location and _in_copy(spec.origin) != spec.origin:
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, _in_copy(spec.origin))
            if spec:
                return spec
        return None


def _guard(event, arguments):
    """In a check: stop the user's code however it was found, and guard what this process starts."""
    if event == "exec":
        _refuse_if_stale(getattr(arguments[0], "co_filename", ""))
    elif event == "import" and arguments[1]:  # a compiled module
        _refuse_if_stale(arguments[1])
    elif event == "subprocess.Popen" and isinstance(arguments[3], dict) and "PATH" in arguments[3]:
        env = arguments[3]  # as tox makes, with only the variables that it knows
        if HERE not in str(env.get("PYTHONPATH")):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, (HERE, env.get("PYTHONPATH"))))
        env["AI_CLI_IN_CHECK"] = "1"


def _refuse_if_stale(file):
    if os.path.isfile(file) and _contents_differ(file, _in_copy(file)):
        message = "{} is in your folder and not the job's copy. Reach it by a relative path."
        raise RuntimeError(message.format(os.path.abspath(file)))


def _contents_differ(file, copy):
    if file == copy or not os.path.isfile(copy):
        return file != copy
    with open(file, "rb") as theirs, open(copy, "rb") as ours:
        return theirs.read() != ours.read()


def _run_the_next():
    """This file hides any other of its name."""
    from importlib.machinery import PathFinder

    later = sys.path[sys.path.index(HERE) + 1 :] if HERE in sys.path else []
    later = [entry for entry in later if entry != HERE]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec is not None and spec.origin:
        with open(spec.origin, "rb") as file:
            code = compile(file.read(), spec.origin, "exec")
        exec(code, {"__name__": "sitecustomize", "__file__": spec.origin})


if FOLDERS:
    sys.path[:] = [entry and _in_copy(entry) for entry in sys.path]
    sys.path_hooks.insert(0, _path_hook)
    sys.path_importer_cache.clear()
    sys.meta_path.insert(0, _Finder)
    if os.environ.get("AI_CLI_IN_CHECK") and hasattr(sys, "addaudithook"):
        sys.addaudithook(_guard)
    _run_the_next()
