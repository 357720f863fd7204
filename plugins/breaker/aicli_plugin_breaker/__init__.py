"""A circuit breaker: refuse every start for a while once starts look like a loop."""

from aicli_core.api import lazy_hook

AICLI_STAYS_LOCAL = True

breaker_check = lazy_hook("aicli_plugin_breaker.breaker.breaker_check")
