"""A PreToolUse hook that lets Claude's shell run git's reading commands, and nothing else."""

import json
import sys

from aicli_core.api import git_reading


def main() -> None:
    line = json.load(sys.stdin.buffer)["tool_input"]["command"]
    decision = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "allow" if git_reading.permits(line) else "deny",
        "permissionDecisionReason": git_reading.RULE,
    }
    print(json.dumps({"hookSpecificOutput": decision}))


if __name__ == "__main__":
    main()
