"""Fit results into one MCP reply, spending its bytes on answers and reasons first."""

from collections.abc import Callable, Set
from functools import partial
from itertools import accumulate
from typing import Any, cast

from aicli_core.model.replies import Result
from aicli_core.service import paging

_LEAST_LEVEL = 100  # below this, the other keys would crowd out the answers

# Makes a shorter result from a whole one, a level of detail, and the offset of its answer.
_Form = Callable[[dict[str, Any], int, int], dict[str, Any]]


def shorten(results: list[Result], limit: int, offset: int, data_keys: Set[str]) -> list[Result]:
    """The results within `limit` bytes.

    `data_keys` are those that plugins added to `agentOutput`. A part of such data would pass for
    the whole, so it is given whole or not at all.
    """
    if paging.size(results) <= limit:
        return results
    whole = cast(list[dict[str, Any]], results)
    form: _Form = partial(_shortened, data_keys=data_keys)
    if not _fits(whole, form, _LEAST_LEVEL, offset, limit):
        form = _brief
    return cast(list[Result], _fitted(whole, form, offset, limit))


def _fitted(
    whole: list[dict[str, Any]], form: _Form, offset: int, limit: int
) -> list[dict[str, Any]]:
    level = paging.largest(int, limit, lambda level: _fits(whole, form, level, offset, limit))
    return [form(result, level, offset) for result in whole]


def _fits(whole: list[dict[str, Any]], form: _Form, level: int, offset: int, limit: int) -> bool:
    """Gives up at the first result that is too many."""
    sizes = (paging.size(form(result, level, offset)) + 1 for result in whole)
    return all(total < limit for total in accumulate(sizes))


def _brief(result: dict[str, Any], level: int, offset: int) -> dict[str, Any]:
    """For a crowd of jobs. Level 0 leaves only what is needed to ask for this one by itself."""
    brief: dict[str, Any] = {
        key: result[key] for key in ("pid", "status", "timedOut") if key in result
    }
    if result["status"] == "not_found":
        return brief
    if level == 0:
        return brief | {"nextOffset": offset}
    if error := result.get("error"):
        brief["error"] = error | {"message": error["message"][:level]}
    if message := result.get("agentOutput", {}).get("message"):
        brief["agentOutput"] = {"message": message[:level]}
        if len(message) > level:
            brief["nextOffset"] = offset + level
    return brief | {"truncated": True}


def _shortened(
    result: dict[str, Any], level: int, offset: int, data_keys: Set[str]
) -> dict[str, Any]:
    """Every key, with `level` characters of the answer and less of the rest."""
    output = dict(result.get("agentOutput", {}))
    message = output.pop("message", None)
    others = result | {"agentOutput": output} if "agentOutput" in result else result
    short: dict[str, Any] = paging.shrink(others, level // 4)
    if warnings := result.get("warnings"):
        short["warnings"] = _first_warnings(warnings, max(level // 4, 200))
    for key in output.keys() & data_keys:
        short["agentOutput"].pop(key, None)
        if paging.size(output[key]) <= level:
            short["agentOutput"][key] = output[key]
    if short != others:
        short["truncated"] = True
    if message is not None:
        short["agentOutput"] = {"message": message[:level], **short["agentOutput"]}
        if len(message) > level:
            short["nextOffset"] = offset + level
    return short


def _first_warnings(warnings: list[str], chars: int) -> list[str]:
    count = max(sum(total <= chars for total in accumulate(map(len, warnings))), 1)
    more = [f"And {len(warnings) - count} more."] if count < len(warnings) else []
    return [paging.shrink(text, chars) for text in warnings[:count]] + more
