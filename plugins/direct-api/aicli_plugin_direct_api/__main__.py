"""The agent's process: its task on stdin, events on stdout. A signal ends it at any point."""

import sys
import traceback

from msgspec.structs import replace

from aicli_core.api import Failure, Outcome, Refused, Secrets, clip
from aicli_plugin_direct_api.handover import take_over
from aicli_plugin_direct_api.inbox import Inbox, own_stdin
from aicli_plugin_direct_api.loop import Loop
from aicli_plugin_direct_api.output import Output
from aicli_plugin_direct_api.task import Failed


def main() -> int:
    inbox = Inbox(own_stdin())
    handed = take_over()
    output = Output(Secrets(handed.keys, handed.fingerprints))
    try:
        last_message = Loop(inbox, handed.provider, handed.model, output).run()
    except Failed as error:
        failure = error.failure
    except Refused as error:
        failure = Failure("agent", str(error))
    except Exception as error:  # left alone, its traceback could print a key
        output.emit({"type": "crash", "traceback": traceback.format_exc()})
        failure = Failure("agent", f"{type(error).__name__}: {error}")
    else:
        output.emit(Outcome(answer=last_message if inbox.task.answer_is_data else None))
        return 0
    message = clip(output.secrets.redact(failure.message), 4000)
    output.emit(Outcome(replace(failure, message=message)))
    return 1


if __name__ == "__main__":
    sys.exit(main())
