"""Plain data: jobs, events, agents, errors and replies, and the job's state machine."""
