"""OpenCode's shell at `read-only`: it runs git's reading commands, and nothing else.

OpenCode's own rules see only the commands in a line, and miss the assignment in `PATH=.; git log`.
"""

import os
import shlex
import sys

from aicli_core.api import git_reading


def main() -> None:
    match sys.argv[1:]:
        case ["-c", line] if git_reading.permits(line):
            os.execvp("git", shlex.split(line))
    sys.exit(git_reading.RULE)


if __name__ == "__main__":
    main()
