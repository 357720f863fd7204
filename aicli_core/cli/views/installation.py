"""`models`, `doctor` and `plugins` on a terminal."""

from collections.abc import Mapping

from rich.text import Text

from aicli_core.cli.views import display
from aicli_core.cli.views.display import console, text
from aicli_core.model.reports import Abilities, AgentReport, Doctor, Models, PluginRow, agents_in


def models(reply: Models) -> None:
    screen = console()
    rows = [
        (
            text(agent, "" if about["installed"] else "dim"),
            "yes" if about["installed"] else text("no", "dim"),
            _names_and_efforts([*agents_in(reply)[agent], *_name_pattern(reply, agent)], about),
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
    roles = [
        (name, ", ".join(f"{key}={value}" for key, value in arguments.items()))
        for name, arguments in reply.get("roles", {}).items()
    ]
    if roles:
        screen.print()
        screen.print(display.table(("ROLE", "ARGUMENTS"), roles))
    if "rolesError" in reply:
        screen.print(text(reply["rolesError"], "red"))
    default = reply["default"]
    screen.print()
    if "error" in default:
        screen.print(text(default["error"], "red"))
    else:
        screen.print(text(f"Default: {default.get('model', default['agent'])}."))
    screen.print(text("Lists are hints. `ai-cli models --refresh` asks the CLIs.", "dim"))


def _name_pattern(reply: Models, agent: str) -> list[str]:
    pattern = reply.get("dynamicModelBackends", {}).get(agent, {}).get("explicitPattern")
    return [pattern] if pattern else []


def _names_and_efforts(names: list[str], about: Abilities) -> Text:
    cell = text(", ".join(names))
    if about["efforts"]:
        cell += text(f"\nefforts: {', '.join(about['efforts'])}", "dim")
    if "refreshError" in about:
        cell += text(f"\n{about['refreshError']}", "yellow")
    return cell


def doctor(reply: Doctor) -> None:
    screen = console()
    agents: dict[str, AgentReport] = agents_in(reply)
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
            _yes_or_no(entry["loggedIn"]) if "loggedIn" in entry else "",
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
    config, sandbox = reply["config"], reply["sandbox"]
    about_sandbox = [sandbox["name"] or "none", *sandbox.get("gaps", ()), sandbox.get("advice")]
    facts = [(name, _summary(entry)) for name, entry in reply["backends"].items()]
    facts += [(name, _summary(entry)) for name, entry in reply["others"].items()]
    facts += [
        ("sandbox", "\n".join(filter(None, about_sandbox))),
        ("config", f"{display.short_path(config['path'] or '')} ({config['status']['state']})"),
        ("state", display.short_path(reply["state"]["path"])),
    ]
    screen.print()
    screen.print(display.table(("OTHER", ""), facts))
    found = {
        name: [entry.get("error"), *entry.get("problems", ())]
        for name, entry in (agents | reply["backends"]).items()
    }
    found |= {name: [*entry.get("problems", ())] for name, entry in reply["others"].items()}
    found["config"] = [config["status"].get("message"), *config.get("problems", ())]
    found["sandbox"] = [*sandbox.get("problems", ())]
    found["state"] = [*reply["state"].get("problems", ())]
    found["plugins"] = [*reply["plugins"].get("problems", ())]
    problems = [
        (text(name, "yellow"), problem) for name in found for problem in found[name] if problem
    ]
    screen.print()
    screen.print(display.table(("TO FIX", ""), problems) if problems else "No problems found.")


def _yes_or_no(fact: bool) -> Text:
    return text("yes", "green") if fact else text("no", "red")


def _summary(report: Mapping[str, object]) -> str:
    """For an agent with no CLI, what its plugin lists, such as its providers."""
    lists = [
        ", ".join(map(str, value)) or f"no {key}"
        for key, value in report.items()
        if isinstance(value, list | dict) and key not in AgentReport.__annotations__
    ]
    return next(iter(lists), "")


def plugins(rows: list[PluginRow]) -> None:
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
