"""bubblewrap's arguments for a Policy."""

import os

from aicli_plugin_sandbox.policy import Policy, Rule, is_within

# Not --die-with-parent, as an agent outlives its supervisor. Nor --new-session: it has one already.
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)


def command(program: str, policy: Policy, cwd: str) -> list[str]:
    """The start of a command line."""
    policy = policy.outer or policy
    mounts = [word for path, rule in policy.in_order() for word in _mount(policy, path, rule)]
    # Only now, since what is shown inside a hidden folder needs a place to be mounted on.
    for folder in filter(os.path.isdir, policy.paths("hidden")):
        mounts += ["--remount-ro", folder]
    return [program, *_ISOLATION, *mounts, "--chdir", cwd, "--"]


def _mount(policy: Policy, path: str, rule: Rule) -> list[str]:
    if source := policy.sources.get(path):
        return ["--bind" if rule == "write" else "--ro-bind", source, path]
    if not os.path.lexists(path):  # a mount would leave an empty file in the real folder
        return []
    if os.path.islink(path):
        return ["--symlink", os.readlink(path), path]
    if rule == "write":
        return ["--dev-bind" if is_within(path, "/dev") else "--bind", path, path]
    if rule == "read":
        return ["--ro-bind", path, path]
    return ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
