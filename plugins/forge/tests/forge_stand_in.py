"""Behaves as Forge is reported to. It repeats its prompt, and names its folder in a command."""

import argparse
import sys

parser = argparse.ArgumentParser("forge", allow_abbrev=False)
parser.add_argument("--version", action="version", version="forge 2.5.1")
parser.add_argument("-C", "--directory")
parser.add_argument("-p", "--prompt")
parser.add_argument("--conversation-id")
arguments = parser.parse_args()
session = arguments.conversation_id or "5c1e-77"

sys.stdout.reconfigure(encoding="utf-8")
print(f"● [09:14:02] {'Continue' if arguments.conversation_id else 'Initialize'} {session}")
print(f"● [09:14:05] Execute [/bin/sh] ls {arguments.directory}")
print(arguments.prompt or sys.stdin.buffer.read().decode().strip())
print(f"● [09:14:09] Finished {session}")
