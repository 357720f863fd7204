"""Every step of the state machine, from every phase."""

import pytest

from aicli_core.api import Attempt, Failure, Job, Request, Target
from aicli_core.model import transitions
from aicli_core.model.jobs import ProcessId
from aicli_core.model.transitions import Phase, phase_of

TARGET = Target("agent")
STEPS = {
    "admit": transitions.admit,
    "begin": lambda job: transitions.begin_attempt(job, Attempt(TARGET)),
    "attach": lambda job: transitions.attach_agent(job, ProcessId(1, "then")),
    "end": lambda job: transitions.end_attempt(job, 0, None),
    "complete": lambda job: transitions.finish(job, None),
    "fail": lambda job: transitions.finish(job, Failure("agent", "")),
}
ALLOWED = {
    Phase.QUEUED: {"admit": Phase.PREPARING, "fail": Phase.ENDED},
    Phase.PREPARING: {"begin": Phase.STARTING, "fail": Phase.ENDED},
    Phase.STARTING: {"attach": Phase.WORKING, "end": Phase.REVIEWING, "fail": Phase.ENDED},
    Phase.WORKING: {"end": Phase.REVIEWING, "fail": Phase.ENDED},
    Phase.REVIEWING: {"begin": Phase.STARTING, "complete": Phase.ENDED, "fail": Phase.ENDED},
    Phase.ENDED: {},
}


@pytest.mark.parametrize("phase", Phase)
@pytest.mark.parametrize("step", STEPS)
def test_a_step_is_taken_only_from_its_own_phases(phase, step):
    job, way = Job(1, Request("/", TARGET), "/", 0), iter(STEPS.values())
    while phase_of(job) is not phase:
        job = next(way)(job)
    if step in ALLOWED[phase]:
        assert phase_of(STEPS[step](job)) is ALLOWED[phase][step]
    else:
        with pytest.raises(RuntimeError, match=phase.value):
            STEPS[step](job)
