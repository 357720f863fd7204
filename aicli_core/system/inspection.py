"""What the system can tell about this process and others. `portable` documents each function."""

import os
import sys

from aicli_core.model.job_marker import NO_JOB, VARIABLE, JobMarker

if sys.platform == "linux":
    from aicli_core.system import linux as _facts
else:
    from aicli_core.system import portable as _facts

end = _facts.end
inherited_settings = _facts.inherited_settings
is_console = _facts.is_console
is_in_shell_loop = _facts.is_in_shell_loop
is_namespace_init = _facts.is_namespace_init
may_be_fed = _facts.may_be_fed
parents = _facts.parents
start_time = _facts.start_time
variable_of = _facts.variable_of


def enclosing_job() -> JobMarker | None:
    """The job that this process is a part of, if any.

    Some agents strip the environment of their MCP servers, so ancestors are asked too.
    """
    own = JobMarker.parse(os.environ.get(VARIABLE))
    marker = own or JobMarker.parse(_facts.ancestors_variable(VARIABLE))
    return marker if marker and marker.pid != NO_JOB else None
