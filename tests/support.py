"""Helpers for the core's own tests, which may look inside it."""

from aicli_core.engine.host import engine_of


def store_of(client):
    return engine_of(client.host).store
