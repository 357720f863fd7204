"""The fields of everything that is stored, as the stored JSON names them."""

import msgspec

from aicli_core.model.events import Event
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Job, Session


def stored_fields() -> dict[str, str]:
    """`Struct.field`, with "required" or its default. Defaults are not stored, so they count."""
    _, structs = msgspec.json.schema_components([Job, Session, Event, JobMarker])
    return {
        f"{name}.{field}": "required"
        if field in struct["required"]
        else f"default {msgspec.json.encode(schema.get('default')).decode()}"
        for name, struct in structs.items()
        for field, schema in struct["properties"].items()
    }
