"""The CLI that the manual's steerable plugin drives. It runs each message as Python.

Between steps it takes the messages that have come. `heard.txt` in its folder lists all it has run.
"""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

inbox = queue.Queue()


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def say(text):
    emit("say", text=text)


def until(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def listen():
    for line in sys.stdin:
        if "cancel" in (message := json.loads(line)):
            Path("cancelled").touch()
            os._exit(0)
        Path(f"read-{len(list(Path().glob('read-*')))}").touch()
        inbox.put(message)
    inbox.put(None)


threading.Thread(target=listen, daemon=True).start()
emit("ready", session=sys.argv[1].partition("=")[2] if sys.argv[1:] else os.urandom(4).hex())
while message := inbox.get():
    with open("heard.txt", "a") as heard:
        print(message["say"], file=heard)
    emit("heard", id=message["id"])
    exec(message["say"])
    if inbox.empty():
        emit("idle")
