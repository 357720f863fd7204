"""An agent built on the protocol's own SDK. Its prompt's last line is a Python statement to run.

It keeps its sessions in the folder SDK_AGENT_HOME. With --plain it has no optional ability.
"""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path

import acp
from acp import schema

HOME = Path(os.environ["SDK_AGENT_HOME"])
IS_PLAIN = "--plain" in sys.argv
OPTIONS = {"model": ("small", "large"), "thought_level": ("low", "high")}


class Agent:
    def __init__(self):
        self.chosen = {category: values[0] for category, values in OPTIONS.items()}
        self.cancelled = asyncio.Event()
        self.history, self.dirs = [], None

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        abilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True},
            "sessionCapabilities": {"fork": {}},
        }
        return schema.InitializeResponse.model_validate(
            {
                "protocolVersion": protocol_version,
                "agentCapabilities": {} if IS_PLAIN else abilities,
                "agentInfo": {"name": "sdk", "version": "1.2.3"},
            }
        )

    def options(self):
        return [
            schema.SessionConfigOptionSelect(
                id=f"my-{category}",
                name=category,
                category=category,
                type="select",
                current_value=self.chosen[category],
                options=[{"value": value, "name": value.title()} for value in values],
            )
            for category, values in OPTIONS.items()
        ]

    async def new_session(self, cwd, additional_directories=None, **_):
        if (HOME / "logged-out").exists():
            raise acp.RequestError.auth_required()
        self.dirs = additional_directories
        return schema.NewSessionResponse(session_id=uuid.uuid4().hex, config_options=self.options())

    def read(self, session_id):
        if not (HOME / session_id).exists():
            raise acp.RequestError.resource_not_found(session_id)
        self.history = json.loads((HOME / session_id).read_text())

    async def load_session(self, session_id, **_):
        self.read(session_id)
        self.session = session_id
        await self.say("An old answer.")
        await self.send("tool_call", toolCallId="old", title="An old call", status="completed")
        return schema.LoadSessionResponse(config_options=self.options())

    async def fork_session(self, session_id, **_):
        self.read(session_id)
        return schema.ForkSessionResponse(session_id=uuid.uuid4().hex)

    async def set_config_option(self, config_id, value, **_):
        self.chosen[config_id.removeprefix("my-")] = value
        return schema.SetSessionConfigOptionResponse(config_options=self.options())

    async def cancel(self, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.session, self.blocks, self.stop = session_id, prompt, "end_turn"
        self.history.append(prompt[0].text)
        (HOME / session_id).write_text(json.dumps(self.history))
        names = {"acp": acp, "os": os, "sys": sys, "Path": Path}
        exec(f"async def turn(self): {prompt[0].text.splitlines()[-1]}", names)
        await names["turn"](self)
        await self.send("usage_update", used=9, size=99, cost={"amount": 0.5, "currency": "USD"})
        return schema.PromptResponse(stop_reason=self.stop)

    async def send(self, kind, **fields):
        update = {"sessionUpdate": kind, **fields}
        checked = schema.SessionNotification(session_id=self.session, update=update).update
        await self.client.session_update(session_id=self.session, update=checked)

    async def say(self, *pieces):
        for piece in pieces:
            await self.send("agent_message_chunk", content={"type": "text", "text": str(piece)})

    async def write(self, path, text, kinds=("allow_always", "allow_once", "reject_once")):
        """As a tool call that needs permission."""
        await self.send("tool_call", toolCallId="call", title="Write", rawInput={"path": path})
        options = [schema.PermissionOption(option_id=f"is {it}", name=it, kind=it) for it in kinds]
        reply = await self.client.request_permission(
            session_id=self.session,
            tool_call=schema.ToolCallUpdate(tool_call_id="call"),
            options=options,
        )
        said = getattr(reply.outcome, "option_id", "denied")
        if said == "is allow_once":
            try:
                Path(path).write_text(text)
            except OSError as error:
                said = error.strerror
        content = [{"type": "content", "content": {"type": "text", "text": said}}]
        status = "completed" if said == "is allow_once" else "failed"
        await self.send("tool_call_update", toolCallId="call", status=status, content=content)

    async def work_until_cancelled(self):
        await self.say("Working.")
        Path("began").touch()
        await self.cancelled.wait()
        Path("cancelled").touch()
        self.stop = "cancelled"


asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
