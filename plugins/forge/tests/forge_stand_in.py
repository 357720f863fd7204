"""Behaves as Forge's source says. It repeats its prompt, and names its folder in a command."""

import argparse
import re
import sys
import time
from pathlib import Path

SESSION = "5c1e-77"

parser = argparse.ArgumentParser("forge", allow_abbrev=False)
parser.add_argument("--version", action="version", version="forge 2.13.21")
parser.add_argument("-C", "--directory")
parser.add_argument("-p", "--prompt")
parser.add_argument("--conversation-id")
parser.add_argument("--agent")
arguments = parser.parse_args()
prompt = arguments.prompt or sys.stdin.buffer.read().decode().strip()
session = arguments.conversation_id or SESSION
sys.stdout.reconfigure(encoding="utf-8")
sys.stderr.reconfigure(encoding="utf-8")


def trace(text, file=sys.stdout):
    print(f"● [09:14:02] {text}", file=file, flush=True)


# An unknown id names a new conversation.
trace(f"{'Continue' if arguments.conversation_id == SESSION else 'Initialize'} {session}")
trace(f"Execute [/bin/sh] ls {arguments.directory}")
if prompt == "say('throttled')":
    for retry in range(8):
        trace("ERROR: Invalid Status Code: 429")
        time.sleep(2**retry)
if arguments.agent:
    print(f"I am {arguments.agent}.")
print(re.sub(r"@\[(.+\.png)\]", lambda tag: f"({Path(tag[1]).stat().st_size} bytes)", prompt))
if prompt == "say('broke')":  # the exit code stays 0
    causes = ["402 Payment Required Reason: {}", "Invalid Status Code: 402"]
    trace("\n    Caused by: ".join(["ERROR: POST /v1/chat/completions", *causes]), sys.stderr)
else:
    trace(f"Finished {session}")
