"""Every job's row. Finished jobs do not change, so they are read again only when the list does."""

import sys
import time

from aicli_core.api import Client, Row


class Listing:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._rows: list[Row] = []
        self._read_at = 0.0

    def read(self) -> list[Row]:
        # A job that starts or ends shows among the unfinished jobs or as the first after them.
        size = 1 + sum(row["status"] in ("queued", "running") for row in self._rows)
        head = self._client.list_processes(limit=size, fold=False)
        same_order = [row["pid"] for row in head] == [row["pid"] for row in self._rows[:size]]
        if same_order and self._client.host.count_jobs() == len(self._rows):
            elapsed = time.time() - self._read_at
            for row in (rest := self._rows[size:]):
                row["ageSec"] += elapsed
            self._rows = head + rest
        else:
            self._rows = self._client.list_processes(limit=sys.maxsize, fold=False)
        self._read_at = time.time()
        return self._rows
