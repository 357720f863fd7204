"""Jobs on the cluster of scripts/test-kubernetes, as a user who has only the shipped Role."""

import json
import os
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from aicli_core.testing import ai_cli, answer, eventually, kill_supervisor, supervisors
from aicli_core.testing.installing import install_standin
from aicli_plugin_demo.scripted import ScriptedModel, say, shell
from aicli_plugin_kubernetes.cluster import Cluster
from aicli_plugin_kubernetes.settings import Settings
from tests.rig import clis
from tests.rig.dialects import DIALECTS

pytestmark = [
    pytest.mark.kubernetes,
    pytest.mark.timeout(600),
    pytest.mark.usefixtures("repo", "pool"),
]

CLUSTER = Path("/run/cluster")
ADDRESS = "10.77.0.1"  # this host's, and the only one to which a Pod has a route
PLACE = {"context": "user", "namespace": "agents", "image": "worker.test/worker:1"}
WORKING = 'write("begun"); say("one"); until("/tmp/go"); say("two")'


def admin(*arguments, **options):
    command = ["kubectl", "--context=admin", "--namespace=agents", *arguments]
    return subprocess.check_output(command, text=True, **options)


def listed(kinds):
    return json.loads(admin("get", kinds, "--output=json"))["items"]


def soon(condition):
    def slowly():
        time.sleep(0.3)  # each look may be a kubectl
        return condition()

    return eventually(slowly, timeout=400)


def container(**fields):
    return {"spec": {"containers": [fields]}}


def pod_of(result):
    return result["worker"].split()[0]


@pytest.fixture
def pool(configure, monkeypatch):
    """`pool(**settings)` changes the pool `k8s`."""
    monkeypatch.setenv("PATH", str(CLUSTER / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("KUBECONFIG", str(CLUSTER / "kubeconfig"))
    install_standin(CLUSTER / "site")

    def pool(common={}, **settings):  # noqa: B006
        configure(defaultAccess=None, pools={"k8s": {"kubernetes": PLACE | settings} | common})

    pool()
    yield pool
    for node in ("node-1", "node-2"):
        (CLUSTER / "power" / node).touch()
    admin("delete", "jobs,quota,secrets", "--all")
    soon(lambda: not listed("pods") and not any(it["spec"].get("taints") for it in listed("nodes")))


@pytest.fixture
def working(start, client):
    def working(script=WORKING, **arguments):
        pid = start(script, on="k8s", **arguments)
        soon(lambda: "agentOutput" in (it := client.get_result(pid)) or it.get("error"))
        result = client.get_result(pid)
        assert result["status"] == "running", result.get("error")
        return result

    return working


def finish(client, pid):
    return client.wait([pid], timeout=0)[0]


def shown(client, words):
    """Wait until `ps` says this of the one job."""

    def activity():
        [row] = client.list_processes()
        assert row["status"] in ("queued", "running"), client.get_result(row["pid"])
        return words in row.get("lastActivity", "")

    soon(activity)


def test_the_default_pod_is_restricted_and_has_no_key(working, client, pool, monkeypatch):
    pool({"variables": ["LAB_TOKEN"]})
    monkeypatch.setenv("LAB_TOKEN", key := os.urandom(12).hex())
    script = """
key = os.environ["LAB_TOKEN"].encode()
files = [*Path.home().rglob("*"), *Path("/tmp").rglob("*"), *Path("/proc").glob("*/cmdline")]
found = [it for it in files if it.is_file() and key in it.read_bytes()]
write("a.txt", "two\\n")
say(repr([len(key), found, os.getuid(), os.path.exists("/var/run/secrets")])); until("/tmp/go")
"""
    job = working(script, verify="grep two a.txt")
    assert key not in json.dumps(listed("jobs,pods,events,secrets,configmaps"))
    admin("exec", pod_of(job), "--", "touch", "/tmp/go")
    result = finish(client, job["pid"])
    assert (result["status"], answer(result)) == ("completed", "[24, [], 1000, False]")
    assert (result["verify"]["exitCode"], result["changes"]["files"]) == (0, ["a.txt"])
    assert not listed("jobs")
    script = 'say(Path("a.txt").read_text() + quoted)'
    (Path(result["workdir"]) / "prose.py").write_text(script)
    followed = client.send(job["pid"], "And now, go on.", wait=True)
    assert answer(followed).startswith("two\n") and pod_of(followed) != pod_of(job)


def test_a_read_only_job_cannot_write_even_in_its_pod(run):
    result = run('say(Path("a.txt").read_text()); write("a.txt")', on="k8s", access="read-only")
    assert answer(result) == "one\n" and "PermissionError" in result["error"]["message"]


def test_a_template_in_yaml_is_merged(run, pool, home):
    admin("create", "secret", "generic", "registry", "--from-literal=url=somewhere")
    (home / "config/pod.yaml").write_text("""\
apiVersion: v1
kind: Pod
metadata:
  name: anything
spec:
  nodeSelector: {kubernetes.io/hostname: node-2}  # the big one
  securityContext:
    runAsUser: 1234
  initContainers:
    - name: database
      image: worker.test/worker:1
      restartPolicy: Always
  containers:
    - name: main
      image: worker.test/worker:1
      env:
        - name: REGISTRY
          valueFrom: {secretKeyRef: {name: registry, key: url}}
      resources:
        limits: {memory: 512Mi}
""")
    pool(podTemplate="pod.yaml", image=None)
    result = run("say(f\"{os.getuid()} {os.environ['REGISTRY']} {Path.home()}\")", on="k8s")
    assert answer(result) == "1234 somewhere /ai-cli" and result["worker"].endswith("on node-2")


def test_acquiring_twice_makes_one_job():
    for _ in range(2):
        Cluster(Settings(**PLACE)).acquire("aicli-twice", 0)
    assert [it["metadata"]["name"] for it in listed("jobs")] == ["aicli-twice"]


@pytest.mark.parametrize("limit", ["pods", "count/jobs.batch"])
def test_a_full_quota_is_waited_for(start, client, limit):
    admin("create", "quota", "full", f"--hard={limit}=0")
    soon(lambda: listed("quota")[0]["status"])
    pid = start('say("ran")', on="k8s")
    shown(client, "exceeded quota: full")
    admin("delete", "quota", "full")
    assert answer(finish(client, pid)) == "ran"


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("2 Insufficient cpu", {"podTemplate": container(resources={"requests": {"cpu": 900}})}),
        ("failed to pull", {"image": "127.0.0.1:5000/worker:1"}),  # nothing listens on a node's
        (
            'secret "absent" not found',
            {
                "podTemplate": {
                    "spec": container(volumeMounts=[{"name": "v", "mountPath": "/v"}])["spec"]
                    | {"volumes": [{"name": "v", "secret": {"secretName": "absent"}}]}
                }
            },
        ),
    ],
)
def test_ps_says_why_a_pod_is_pending(start, client, pool, words, settings):
    pool(**settings)
    pid = start("pass", on="k8s", timeout=0.01)
    shown(client, words)
    assert client.kill_process(pid)["status"] == "terminated"
    soon(lambda: not listed("jobs,pods"))


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("image cannot be pulled", {"image": "Not/An:Image"}),
        ("has to have `ai-cli`", {"podTemplate": container(env=[{"name": "PATH", "value": "/"}])}),
        ("violates PodSecurity", {"podTemplate": {"spec": {"hostIPC": True}}}),
        (
            "unknown field",
            {"podTemplate": {"spec": {"nodeSelecter": {}}}},
        ),
        ("cannot create resource", {"namespace": "default"}),
    ],
)
def test_a_pod_that_can_never_run_ends_the_job(run, pool, words, settings):
    pool(**settings)
    assert words in run("pass", on="k8s")["error"]["message"]
    assert not listed("jobs")


@pytest.mark.parametrize("blow", ["evicted", "deleted"])
def test_a_pod_that_is_taken_away_gives_lost(working, client, blow):
    job = working()
    soon(lambda: "begun" in client.tool("changes")(job["pid"])["diff"])
    if blow == "evicted":
        admin("drain", job["worker"].split()[-1], "--delete-emptydir-data", "--timeout=1m")
        admin("uncordon", "node-1", "node-2")
    else:
        admin("delete", "jobs", "--all")
    result = finish(client, job["pid"])
    assert (result["error"]["kind"], answer(result)) == ("lost", "one")
    assert result["changes"]["files"] == ["begun"]
    assert ("evicted" if blow == "evicted" else "Job was deleted") in result["error"]["message"]


def test_a_sleeping_laptop_gets_its_result(working, client):
    job = working()
    [supervisor] = supervisors(client, job["pid"])
    for process in supervisor.children():  # the connection does not survive the night
        process.kill()
    kill_supervisor(client, job["pid"])
    admin("exec", pod_of(job), "--", "touch", "/tmp/go")
    soon(lambda: "completed" in admin("exec", pod_of(job), "--", "ai-cli", "ps"))
    result = finish(client, job["pid"])
    assert (result["status"], answer(result)) == ("completed", "two")
    assert not listed("jobs")


def test_nothing_is_left_if_the_laptop_never_returns(working, client, pool):
    pool(keepSec=20)
    job = working()
    kill_supervisor(client, job["pid"])
    time.sleep(25)  # a job that is at work is not given up
    admin("exec", pod_of(job), "--", "touch", "/tmp/go")
    soon(lambda: not listed("jobs,pods"))
    assert "has expired" in finish(client, job["pid"])["error"]["message"]


def test_doctor(client, pool):
    def problems(**settings):
        pool(**settings)
        return " ".join(client._engine.hooks.check_installation()["pool k8s"]["problems"])

    assert problems() == ""
    assert "nowhere" in problems(context="nowhere")
    assert "may not: create jobs.batch, " in problems(namespace="default")
    assert "would violate PodSecurity" in problems(podTemplate={"spec": {"hostIPC": True}})
    assert "quantities must match" in problems(
        podTemplate=container(resources={"limits": {"memory": "8 GB"}})
    )
    assert not listed("jobs")


@pytest.mark.timeout(1800)
def test_twenty_real_agents_and_a_node_that_dies(client, pool, repo, monkeypatch):
    """Each agent writes a file, waits at the model for `go`, and then finishes the file."""
    go, arrived = threading.Event(), set()

    def script(request):
        item = request.text.partition("Port module ")[2].split(".")[0]
        if "Add a quince" in request.text and "quince-added" not in request.text:
            return shell(f"echo quince >> {item}.txt; echo quince-added")
        if f"{item}-begun" not in request.text:
            return shell(f"echo begun >> {item}.txt; echo {item}-begun")
        if f"{item}-ended" not in request.text:
            arrived.add(item)
            go.wait()
            return shell(f"echo ended >> {item}.txt; echo {item}-ended")
        return say(f"Ported {item}.")

    items = [f"m{number}" for number in range(20)]
    with ScriptedModel(script, DIALECTS, ADDRESS) as model:
        variables = clis.claude_variables(model.url)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        small = container(resources={"requests": {"cpu": "100m"}})
        pool({"variables": list(variables), "maxConcurrent": 20}, podTemplate=small)
        check = 'grep ended "$AI_CLI_ITEM.txt"'
        arguments = {"model": "sonnet", "on": "k8s", "verify": check, "name": "port"}
        pids = client.run("Port module {item}.", each=items, work_folder=repo, **arguments)["pids"]

        def all_are_waiting():
            assert not [it["error"] for it in map(client.get_result, pids) if "error" in it]
            return len(arrived) == 20

        eventually(lambda: time.sleep(2) or all_are_waiting(), timeout=1200)
        for pid in pids:
            soon(lambda pid=pid: "+begun" in client.tool("changes")(pid)["diff"])
        doomed = [pid for pid in pids if client.get_result(pid)["worker"].endswith("node-2")]
        steered, killed, *_ = (pid for pid in pids if pid not in doomed)
        assert doomed
        assert client.send(steered, "Add a quince.")["delivery"] == "steered"
        assert client.kill_process(killed)["status"] == "terminated"
        (CLUSTER / "power/node-2").unlink()
        died = time.time()
        soon(lambda: listed("nodes")[1]["spec"].get("taints"))
        known = time.time()
        lost = client.wait(doomed, timeout=0)
        print(f"Known dead after {known - died:.0f} s, and lost {time.time() - known:.0f} s later.")
        assert time.time() - known < 90
        assert all("node node-2 is down" in it["error"]["message"] for it in lost), lost
        go.set()
        client.wait(pids, timeout=0)
        assert client.retry(["port"])["count"] == len(doomed)
        results = client.wait(["port"], timeout=0)

    assert Counter(it["status"] for it in results) == {"completed": 19, "failed": 1}, results
    assert all(it["verify"]["exitCode"] == 0 for it in results if it["status"] == "completed")
    assert ai_cli("apply", "port", cwd=repo).returncode == 0
    wanted = {f"{item}.txt": ["begun", "ended"] for item in items}
    wanted[f"{items[pids.index(steered)]}.txt"].append("quince")
    del wanted[f"{items[pids.index(killed)]}.txt"]
    assert {it.name: it.read_text().split() for it in repo.glob("m*.txt")} == wanted
    assert not listed("jobs")
