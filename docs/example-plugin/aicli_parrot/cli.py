"""A toy agent: it repeats the prompt on stdin, as JSON lines."""

import argparse
import json
import sys
import uuid


def main() -> None:
    parser = argparse.ArgumentParser("parrot")
    parser.add_argument("--version", action="version", version="1.0")
    parser.add_argument("--model", default="grey")
    parser.add_argument("--resume", default=str(uuid.uuid4()))
    arguments = parser.parse_args()
    prompt = sys.stdin.buffer.read().decode()
    print(json.dumps({"type": "start", "session": arguments.resume}))
    print(json.dumps({"type": "say", "text": f"The {arguments.model} parrot says: {prompt}"}))
    print(json.dumps({"type": "end", "tokens": len(prompt.split())}))
