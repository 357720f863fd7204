"""Makes any Python that a job starts import from the job's copy, in place of the user's folder.

An environment outside the folder may have the project as an editable install. This file is copied
to a folder on PYTHONPATH, with the two paths filled in. It has to work on every Python 3.
"""
# mypy: ignore-errors

import os
import sys

FOLDERS, COPY = [], ""


def _in_copy(path):
    """A Python that is itself installed in the folder keeps its own files."""
    real = os.path.realpath(path) + os.sep
    for folder in reversed(FOLDERS):
        homes = (os.path.realpath(home) + os.sep for home in (sys.prefix, sys.base_prefix))
        own = [
            home for home in homes if home.startswith(folder + os.sep) and home != folder + os.sep
        ]
        if real.startswith(folder + os.sep) and not real.startswith((COPY + os.sep, *own)):
            return (COPY + real[len(folder) :]).rstrip(os.sep)
    return path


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


def _run_the_next():
    """This file hides any other of its name."""
    from importlib.machinery import PathFinder

    here = os.path.dirname(os.path.abspath(__file__))
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in later if entry != here])
    if spec is not None and spec.origin:
        with open(spec.origin, "rb") as file:
            code = compile(file.read(), spec.origin, "exec")
        exec(code, {"__name__": "sitecustomize", "__file__": spec.origin})


def _redirect_mappings():
    """setuptools keeps the folders of namespace packages in a table of its finder's module."""
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            for package, folder in getattr(module, "MAPPING", {}).items():
                module.MAPPING[package] = _in_copy(folder)
            for folders in getattr(module, "NAMESPACES", {}).values():
                folders[:] = map(_in_copy, folders)


if FOLDERS:
    sys.path[:] = [entry and _in_copy(entry) for entry in sys.path]
    _redirect_mappings()
    sys.meta_path.insert(0, _Finder)
    _run_the_next()
