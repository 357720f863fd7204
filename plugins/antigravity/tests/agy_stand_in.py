"""Behaves as agy is reported to, in the release that a file names. It repeats its prompt."""

import argparse
import json
import os
import re
import sys
import time
from pathlib import Path

HOME = Path(os.environ["AGY_STAND_IN"])
VERSION = (HOME / "version").read_text()
IS_OLD = VERSION.startswith("1.0.")


def parse_arguments():
    parser = argparse.ArgumentParser("agy", allow_abbrev=False)
    parser.add_argument("command", nargs="?", choices=["models"])
    parser.add_argument("--version", action="version", version=VERSION)
    parser.add_argument("--dangerously-skip-permissions", action="store_true")
    for name in ("print", "print-timeout", "conversation", "log-file"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--add-dir", action="append", default=[])
    if not IS_OLD:
        parser.add_argument("--disable-slash-commands", action="store_true")
        for name in ("output-format", "model", "effort"):
            parser.add_argument(f"--{name}")
    return parser.parse_args()


def emit(event, **fields):
    print(json.dumps({"event": event, event: fields}), flush=True)


def fail_on_quota():
    reason = "Individual quota reached. Please upgrade your subscription. Resets in 4h53m54s."
    details = {"short_error": f"RESOURCE_EXHAUSTED (code 429): {reason}", "error_code": 429}
    print(f"error: {reason}\nAGY_ERROR: {json.dumps(details)}", file=sys.stderr)
    emit("result", status="ERROR", response="", error=reason, finished_reason="error")
    sys.exit(3)


def answer(arguments):
    prompt = arguments.print
    if prompt == "where?":
        prompt = " ".join([*arguments.add_dir, arguments.log_file])
    elif arguments.add_dir:
        [file] = Path(arguments.add_dir[-1]).iterdir()
        assert str(file) in prompt
        prompt = file.read_bytes().decode()
    known = arguments.conversation == "c-1"
    if arguments.conversation and not known:
        print(f'warning: conversation "{arguments.conversation}" not found', file=sys.stderr)
    if prompt == "hang":
        (HOME / "pid").write_text(str(os.getpid()))
        time.sleep(99)
    if IS_OLD:
        if sys.stdout.isatty() and prompt != "say nothing":
            print(f"\x1b[?25l⠋ Working\r\x1b[K\x1b[1m{prompt}\x1b[0m\n\x1b[?25h")
        return
    suffix = re.search(r"-(low|medium|high)$", arguments.model or "")
    if suffix and arguments.effort not in (None, suffix[1]):
        sys.exit(f"error: --model {arguments.model} conflicts with --effort={arguments.effort}")
    if arguments.model and arguments.model.startswith("gemini-3.1") and VERSION == "1.5.13":
        sys.exit(f"error: invalid model selection: model {arguments.model} is not recognized")
    if arguments.model == "spent-high":
        fail_on_quota()
    if prompt == "build":
        print("root agent idle; waiting up to 30m0s for 1 background task(s)", file=sys.stderr)
        print("terminating 1 background task(s) on exit", file=sys.stderr)
    if prompt == "who are you":
        prompt = f"{arguments.model} {arguments.effort}"
    turns = 2 if known else 1
    print(json.dumps({"event": "init", "conversation_id": "c-1"}))
    emit("step_update", step_index=1, state="DONE", step_type="agent_response", text_delta=prompt)
    usage = {
        "input_tokens": 90 * turns,
        "cache_read_tokens": 10 * turns,
        "output_tokens": 7 * turns,
    }
    emit("result", status="SUCCESS", response=prompt, num_turns=turns, usage=usage)


def interact():
    import tty

    tty.setcbreak(0)
    if (HOME / "signed-out").exists():
        print("Sign in with Google: press Enter", flush=True)
        (HOME / "typed").write_bytes(os.read(0, 99))
        return
    print(
        "\x1b[?1049h\x1b[>1u\x1b[>4;2m\x1b[?6n\x1b[?4m> \n? for shortcuts\x1b[1;3H",
        end="",
        flush=True,
    )
    typed = ""
    while (keys := os.read(0, 99).decode()) != "\n":  # an Enter that comes with text is eaten
        typed += keys
        print(keys, end="", flush=True)
    if typed == "/usage":
        print("\x1b[2J\x1b[HGEMINI MODELS\nWeekly Limit Remaining\n██░ 00.00%\nQuota available")
        print("\x1b[3;5H93\x1b[1C4", end="", flush=True)  # only the changed cells are redrawn
    time.sleep(99)


def main():
    sys.stdout.reconfigure(encoding="utf-8")
    arguments = parse_arguments()
    if arguments.command == "models":
        print("Fetching available models...")
        print("\x1b[1mgemini-3.8-flash-low\x1b[0m\tGemini 3.8 Flash (Low)")
        print("claude-sonnet-4-6\tClaude Sonnet 4.6 (Thinking)")
    elif arguments.print == "/usage" and not IS_OLD and not arguments.disable_slash_commands:
        bucket = {"window": "weekly", "remaining_fraction": 0.75, "reset_time": "2027-01-09T00:00Z"}
        groups = [{"name": "Gemini Models", "buckets": [bucket]}]
        print(json.dumps({"status": "SUCCESS", "command": {"data": {"groups": groups}}}))
    elif arguments.print is not None:
        (HOME / "spent-tokens").touch()
        answer(arguments)
    else:
        interact()


main()
