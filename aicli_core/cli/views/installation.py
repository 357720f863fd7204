"""`models`, `doctor` and `plugins` on a terminal."""

from typing import Any

from rich.text import Text

from aicli_core.cli.views import display
from aicli_core.cli.views.display import console, text


def models(reply: dict[str, Any]) -> None:
    screen = console()
    rows = [
        (
            text(agent, "" if about["installed"] else "dim"),
            "yes" if about["installed"] else text("no", "dim"),
            _names_and_efforts([*reply[agent], *_name_pattern(reply, agent)], about),
        )
        for agent, about in reply["agents"].items()
    ]
    screen.print(display.table(("AGENT", "INSTALLED", "MODELS"), rows))
    aliases = [
        (
            alias["name"],
            alias.get("defaultReasoningEffort"),
            alias["source"],
            text(alias["error"], "red") if "error" in alias else alias["resolvesTo"],
        )
        for alias in reply["aliases"]
    ]
    if aliases:
        screen.print()
        screen.print(display.table(("ALIAS", "EFFORT", "SOURCE", "MODEL"), aliases))
    default = reply["default"]
    screen.print()
    if "error" in default:
        screen.print(text(default["error"], "red"))
    else:
        screen.print(text(f"Default: {default.get('model', default['agent'])}."))
    screen.print(text("Lists are hints. `ai-cli models --refresh` asks the CLIs.", "dim"))


def _name_pattern(reply: dict[str, Any], agent: str) -> list[str]:
    pattern = reply.get("dynamicModelBackends", {}).get(agent, {}).get("explicitPattern")
    return [pattern] if pattern else []


def _names_and_efforts(names: list[str], about: dict[str, Any]) -> Text:
    cell = text(", ".join(names))
    if about["efforts"]:
        cell += text(f"\nefforts: {', '.join(about['efforts'])}", "dim")
    if "refreshError" in about:
        cell += text(f"\n{about['refreshError']}", "yellow")
    return cell


def doctor(reply: dict[str, Any]) -> None:
    screen = console()
    agents = {name: entry for name, entry in reply.items() if "available" in entry}
    # Nobody needs every agent, so one that is merely absent is not a problem.
    absent = {
        name: agents.pop(name).get("error")
        for name, entry in list(agents.items())
        if not entry["available"] and entry["lookup"] != "env"
    }
    rows = [
        (
            name,
            entry.get("version", "?") if entry["available"] else text("missing", "yellow"),
            {True: text("yes", "green"), False: text("no", "red")}.get(entry.get("loggedIn"), ""),
            entry.get("billing", "").replace("api_key", "API key"),
            display.short_path(entry["resolvedPath"] or ""),
        )
        for name, entry in agents.items()
    ]
    headings = ("AGENT", "VERSION", "LOGIN", "BILLS", "PATH")
    screen.print(display.table(headings, rows) if rows else "No agent's CLI was found.")
    if absent:
        screen.print()
        screen.print(display.table(("NOT INSTALLED", ""), absent.items()), style="dim")
    config = reply["config"]
    facts = [
        (name, ", ".join(entry.get("providers", ())) or "no providers")
        for name, entry in reply["backends"].items()
    ]
    facts += [
        ("config", f"{display.short_path(config['path'] or '')} ({config['status']['state']})"),
        ("state", display.short_path(reply["state"]["path"])),
    ]
    screen.print()
    screen.print(display.table(("OTHER", ""), facts))
    sections = (
        agents | reply["backends"] | {key: reply[key] for key in ("config", "state", "plugins")}
    )
    problems = [
        (text(name, "yellow"), problem)
        for name, entry in sections.items()
        for problem in (
            entry.get("error"),
            entry.get("status", {}).get("message"),
            *entry.get("problems", ()),
        )
        if problem
    ]
    screen.print()
    screen.print(display.table(("TO FIX", ""), problems) if problems else "No problems found.")


def plugins(rows: list[dict[str, Any]]) -> None:
    styles = {"loaded": "green", "disabled": "yellow", "error": "red"}
    cells = [
        (
            row["name"],
            row["version"],
            text(row["status"], styles[row["status"]]),
            text(row["error"], "red") if "error" in row else ", ".join(row["hooks"]),
        )
        for row in rows
    ]
    console().print(display.table(("PLUGIN", "VERSION", "STATUS", "HOOKS"), cells))
