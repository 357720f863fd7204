"""Two agents with a CLI to probe. The CLI is Python, and PROBED_SCRIPT is what it does."""

import os
import threading

import msgspec

from aicli_core.api import (
    Agent,
    Alias,
    Binary,
    Claim,
    Command,
    Health,
    Message,
    QuotaReport,
    Rank,
    hookimpl,
)

PRELUDE = """
import json, os, sys, time
agent = sys.argv[1]
def reply(**fields): print(json.dumps(fields))
def note(): open(os.path.expanduser("~/probes"), "a").write(agent + "\\n")
def meet():
    open(os.path.expanduser("~/" + agent), "w").close()
    while not {"metered", "gauged"} <= set(os.listdir(os.path.expanduser("~"))): time.sleep(0.01)
"""


class Probed:
    def __init__(self, agent):
        self.agent = agent

    def _arguments(self):
        if os.environ["PROBED_SCRIPT"] == "hang in the hook":
            threading.Event().wait()
        return "-S", "-c", PRELUDE + os.environ["PROBED_SCRIPT"], self.agent.id

    @hookimpl
    def describe_agent(self):
        return self.agent

    @hookimpl
    def match_model(self, name):
        return Claim(Rank.PREFIX, name) if name.startswith(f"{self.agent.id}-") else None

    @hookimpl
    def build_command(self, launch):
        return Command([*launch.program, *self._arguments()], text_only=True)

    @hookimpl
    def parse_output(self, line):
        return [Message(line)]

    @hookimpl
    def check_agent(self, probe):
        return msgspec.json.decode(probe.run(*self._arguments()).stdout, type=Health)

    @hookimpl
    def query_usage(self, probe):
        return msgspec.json.decode(probe.run(*self._arguments()).stdout, type=QuotaReport)


metered = Probed(
    Agent(
        id="metered",
        binary=Binary("meter", ("METER_CLI_NAME",), install="npm install -g meter"),
        models=("metered-old", "metered-kept"),
        aliases={"metered-ultra": Alias("metered-kept", "medium")},
        efforts=("low", "medium"),
    )
)
gauged = Probed(Agent(id="gauged", binary=Binary("gauge", ("GAUGE_CLI_NAME",))))
