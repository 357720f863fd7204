"""From a `run` call to a supervisor: routing, sessions, the queue and leases."""
