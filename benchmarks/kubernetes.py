"""What a job on Kubernetes costs beside a bare Job, and what each one takes of the laptop.

scripts/test-kubernetes --run python -m benchmarks.kubernetes
"""

import json
import os
import site
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from aicli_core.api import Client, Result
from aicli_core.testing import AI_CLI, eventually, supervisors
from aicli_core.testing.installing import install_standin
from aicli_plugin_kubernetes.manifest import job_manifest
from aicli_plugin_kubernetes.settings import Settings
from benchmarks.subject import medians_in_turns, milliseconds

ROUNDS, CROWD, WATCH_SEC = 5, 20, 20
CLUSTER = Path("/run/cluster")
PLACE: dict[str, Any] = {"context": "admin", "namespace": "agents", "image": "worker.test/worker:1"}


def run(*command: str, stdin: str = "") -> str:
    return subprocess.check_output(command, input=stdin, text=True)


kubectl = partial(run, "kubectl", "--namespace=agents")


def create(*command: str) -> str:
    """The Pod that ours would be, with another program."""
    manifest = job_manifest(name := f"bare-{os.urandom(4).hex()}", 0, Settings(**PLACE))
    manifest["spec"]["template"]["spec"]["containers"][0]["command"] = command
    kubectl("create", "--filename=-", stdin=json.dumps(manifest))
    return f"job/{name}"


def bare_job() -> None:
    job = create("echo", "hello")
    kubectl("wait", "--for=condition=Complete", job)
    assert kubectl("logs", job) == "hello\n"
    kubectl("delete", "--wait=false", job)


def bare_exec() -> None:
    """The least that any program could do, as it does not wait to be told that the Job ended."""
    job = create("bash", "-c", "trap exit TERM; sleep 99 & wait")
    kubectl("wait", "--for=jsonpath={.status.ready}=1", job)
    assert kubectl("exec", job, "--", "echo", "hello") == "hello\n"
    kubectl("delete", "--wait=false", job)


def our_job() -> None:
    script = 'write("new.txt", "x"); say("hello")'
    result = json.loads(run(*AI_CLI, "run", "--on=small", "--model=standin", "--wait", script))
    assert result["changes"]["files"] == ["new.txt"]


def on_an_empty_cluster(work: Callable[[], None]) -> float:
    kubectl("wait", "--for=delete", "pods", "--all", "--timeout=2m")
    return milliseconds(work) / 1000


def crowd(pool: str, has_settled: Callable[[Result], bool]) -> str:
    """Memory (PSS) and CPU here for each job: its supervisor, and the kubectls that it starts."""
    client, script = Client(), 'say("begun"); time.sleep(999)'
    items = list(map(str, range(CROWD)))
    batch = client.run(script + " # {item}", each=items, on=pool, model="standin")

    def all_have_settled() -> bool:
        time.sleep(1)
        results = [client.get_result(pid) for pid in batch["pids"]]
        assert not any("error" in it for it in results), results
        return all(map(has_settled, results))

    eventually(all_have_settled, 600)
    time.sleep(WATCH_SEC)  # for the pauses between polls to reach their longest
    owners = [process for pid in batch["pids"] for process in supervisors(client, pid)]
    lasting = [*owners, *(it for owner in owners for it in owner.children() if pool == "small")]
    before = cpu_seconds(lasting)
    time.sleep(WATCH_SEC)
    share = (cpu_seconds(lasting) - before) / WATCH_SEC / CROWD
    memory = sum(it.memory_full_info().pss for it in lasting) / CROWD / 1024**2
    client.kill_process(batch["pid"])
    return f"{memory:.0f} MiB and {share:.2%} of a core"


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def prepare(home: Path) -> None:
    def pool(cpu: str) -> dict[str, Any]:
        template = {"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}
        return {"kubernetes": PLACE | {"podTemplate": template}, "maxConcurrent": CROWD}

    install_standin(CLUSTER / "site")
    os.environ["PATH"] += f":{CLUSTER}/bin"
    os.environ["PYTHONPATH"] += f":{CLUSTER}/site"
    os.environ["KUBECONFIG"] = f"{CLUSTER}/kubeconfig"
    os.environ |= {"AI_CLI_CONFIG_DIR": str(home), "AI_CLI_STATE_DIR": f"{home}/state"}
    os.environ["AI_CLI_BREAKER_DISABLED"] = "true"
    site.addsitedir(f"{CLUSTER}/site")
    pools = {"small": pool("100m"), "huge": pool("900")}
    (home / "config.json").write_text(json.dumps({"pools": pools}))
    (home / "project").mkdir()
    os.chdir(home / "project")
    for number in range(200):
        Path(f"{number}.txt").write_text(os.urandom(1500).hex())
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    for step in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "First")):
        run("git", *step)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        prepare(Path(home))
        sides = (bare_job, bare_exec, our_job)
        medians = medians_in_turns([partial(on_an_empty_cluster, it) for it in sides], ROUNDS)
        for side, median in zip(sides, medians, strict=True):
            print(f"{side.__name__}: {median:.2f} s", flush=True)
        print("A running job:", crowd("small", lambda it: "agentOutput" in it), flush=True)
        print("A pending job:", crowd("huge", lambda it: "cpu" in it.get("lastActivity", "")))
        print(f"Load average: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
