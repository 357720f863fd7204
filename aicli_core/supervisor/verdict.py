"""Decide whether an attempt succeeded. Success is never assumed."""

from aicli_core.model.errors import Failure
from aicli_core.model.jobs import Attempt

STDERR_BYTES = 64 * 1024
LOST = Failure(
    "lost",
    "A process that ran the job died, so its outcome is unknown. Its output so far is kept. "
    "Check its folder; `ai-cli retry` goes on with it.",
)
NEVER_STARTED = Failure(
    "lost",
    "It never started: the process that held it, with its environment, died, as happens at a "
    "reboot. Its agent did nothing, and `ai-cli retry --lost` brings it back.",
)
NEVER_RESUMED = Failure(
    "lost",
    "It was waiting for its next attempt when the process that held its environment died, as "
    "happens at a reboot. `ai-cli retry --lost` goes on with it.",
)
INTERRUPTED = Failure("interrupted", "A message interrupted it.")
DAMAGED = Failure("lost", "The job's record was damaged. Check its folder, then run it again.")
LOG_DAMAGED = Failure(
    "lost",
    "The job's log was deleted or cut while it ran, so its outcome is unknown. "
    "Check its work folder, then resume its session or run it again.",
)


def never_ready(attempt: Attempt, seconds: float) -> Failure:
    return Failure(
        "agent",
        f"{attempt.target.agent} was silent for {seconds:g} s before it took its prompt. It may be "
        "waiting for a login, or its command may lack a flag. See `ai-cli doctor`.",
    )


def judge(
    attempt: Attempt, exit_code: int | None, stderr: str, *, lingered: bool = False
) -> Failure | None:
    """For an agent that ended by itself, or that `lingered` after giving its outcome."""
    if attempt.outcome and attempt.outcome.error:
        return attempt.outcome.error
    if lingered and attempt.outcome:
        return None
    if exit_code is None:  # its relay was killed
        return None if attempt.outcome and not attempt.checkpoint.waiting else LOST
    answered = attempt.outcome is not None or (attempt.text_only and attempt.answer_chars > 0)
    if answered and exit_code == 0:
        return None
    lacking = "an answer" if attempt.text_only else "reporting success"
    summary = f"{attempt.target.agent} exited with code {exit_code}"
    summary += " after answering." if answered else f" without {lacking}."
    return Failure("agent", f"{summary} {stderr.strip()[-2000:]}".strip())
