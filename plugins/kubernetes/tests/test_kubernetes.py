"""The pool, with a stand-in for kubectl. test_real_cluster.py has the real one."""

import json
import os
import sys

import pytest

from aicli_core.api import Refused, WorkerState
from aicli_core.testing import eventually
from aicli_plugin_kubernetes import cluster

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")

PLACE = {"context": "lab", "namespace": "agents", "image": "worker:1"}
# It keeps each verb's arguments and input, and answers from the files that the test wrote.
KUBECTL = """#!/bin/sh
cd "$(dirname "$0")"
all="$*"
while [ "${1#--}" != "$1" ]; do shift; done
verb=$1
[ "$2" = events ] && verb=events
echo "$all" > $verb.argv
cat > $verb.in
[ $verb = patch ] && cat patch.in
[ $verb = auth ] && [ -e denied ] && [ "$4 $5" = "$(cat denied)" ] && exit 1
[ -e $verb.out ] && cat $verb.out
[ -e $verb.warning ] && cat $verb.warning >&2
[ -e $verb.error ] && cat $verb.error >&2 && exit 1
exit 0
"""
JOB = {"kind": "Job", "metadata": {"uid": "j"}}


def pod(metadata=None, **status):
    names = {"name": "key-x", "uid": "p"} | (metadata or {})
    return {"kind": "Pod", "metadata": names, "spec": {"nodeName": "n1"}, "status": status}


def worker(**state):
    return [{"name": "worker", "state": state}]


def waiting(reason, message=""):
    return pod(containerStatuses=worker(waiting={"reason": reason, "message": message}))


def ended(reason, code):
    return pod(containerStatuses=worker(terminated={"reason": reason, "exitCode": code}))


def condition(kind, reason, status="True", message=""):
    return [{"type": kind, "status": status, "reason": reason, "message": message}]


def failed(reason):
    return JOB | {"status": {"conditions": condition("FailureTarget", reason)}}


RUNNING = pod(containerStatuses=worker(running={}))
UNPLACED = pod(
    conditions=condition("PodScheduled", "Unschedulable", "False", "Insufficient cpu. preemption")
)


@pytest.fixture
def kubectl(tmp_path, monkeypatch):
    """The stand-in's folder."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "kubectl").write_text(KUBECTL)
    (folder / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


@pytest.fixture
def pool(client, kubectl):
    return lambda **settings: client.host.open_pool({"kubernetes": PLACE | settings})


@pytest.fixture
def show(kubectl):
    return lambda *items, verb="get": (kubectl / f"{verb}.out").write_text(
        json.dumps({"items": items})
    )


@pytest.fixture
def made(pool, kubectl):
    def made(**settings):
        pool(**settings).acquire("key", 60)
        return json.loads((kubectl / "create.in").read_text())

    return made


def test_a_job_waits_is_killed_and_is_cleared_away(start, client, configure, kubectl, show, repo):
    configure(pools={"k8s": {"kubernetes": PLACE, "variables": ["HOME"]}})
    show(JOB, UNPLACED)
    pid = start("a private prompt", on="k8s")
    eventually(lambda: "Insufficient cpu" in client.list_processes()[0].get("lastActivity", ""))
    assert client.kill_process(pid)["status"] == "terminated"
    manifest = (kubectl / "create.in").read_text()
    assert "private" not in manifest and os.environ["HOME"] not in manifest
    deleted = f"--namespace=agents delete jobs.batch/{json.loads(manifest)['metadata']['name']} "
    assert deleted in (kubectl / "delete.argv").read_text()


def test_a_job_outlasts_its_deadline_and_the_night_but_is_not_forever(made):
    spec = made(keepSec=1000)["spec"]
    assert spec["template"]["spec"]["containers"][0]["command"][-1] == "--stay=1000"
    assert (spec["activeDeadlineSeconds"], spec["backoffLimit"]) == (86400 + 60 + 1000, 0)
    assert spec["ttlSecondsAfterFinished"] == 1000


def test_a_template_is_merged(made, home):
    toleration = {"key": "node.kubernetes.io/unreachable", "tolerationSeconds": 900}
    container = {
        "name": "main",
        "image": "theirs",
        "env": [{"name": "A", "value": "1"}],
        "volumeMounts": None,
        "resources": {"limits": {"memory": "100Mi"}},
    }
    spec = {"securityContext": {"runAsUser": None}, "tolerations": [toleration]}
    template = {
        "metadata": {"name": "x", "labels": {"team": "a", "ai-cli/job": "other"}},
        "spec": spec | {"containers": [container], "initContainers": [{"name": "first"}]},
    }
    (home / "config/pod.json").write_text(json.dumps(template))
    job = made(podTemplate=template, image=None)
    assert job == made(podTemplate="pod.json", image=None)
    labels, spec = job["spec"]["template"]["metadata"]["labels"], job["spec"]["template"]["spec"]
    assert (labels["team"], labels["ai-cli/job"]) == ("a", "key")
    assert "runAsUser" not in spec["securityContext"] and spec["securityContext"]["runAsNonRoot"]
    assert [it["tolerationSeconds"] for it in spec["tolerations"]] == [30, 900]
    [ours], [first] = spec["containers"], spec["initContainers"]
    assert (ours["name"], ours["image"], len(ours["volumeMounts"])) == ("worker", "theirs", 1)
    assert [it["name"] for it in ours["env"]] == ["HOME", "A"]
    assert ours["resources"] == container["resources"]
    assert first["securityContext"] == ours["securityContext"]


@pytest.mark.parametrize(
    ("cause", "settings"),
    [
        ("get-contexts", {"context": None}),
        ("unknown field `podtemplate`", {"podtemplate": {}}),
        ("Give an `image`", {"image": None}),
        ("container, an `image`", {"image": None, "podTemplate": {"spec": {}}}),
        ("absent.yaml. It cannot be read", {"podTemplate": "absent.yaml"}),
        ("It has to be one Pod", {"podTemplate": {"kind": "Deployment"}}),
        ("unknown field `nodeSelector`", {"podTemplate": {"nodeSelector": {}}}),
        ("Expected `array", {"podTemplate": {"spec": {"containers": {"name": "a"}}}}),
        ("Move sidecars", {"podTemplate": {"spec": {"containers": [{}, {}]}}}),
        ("`command`", {"podTemplate": {"spec": {"containers": [{"command": ["sleep"]}]}}}),
        ("restartPolicy", {"podTemplate": {"spec": {"restartPolicy": "Always"}}}),
    ],
)
def test_a_mistake_is_refused(made, cause, settings):
    with pytest.raises(Refused, match=cause):
        made(**settings)


GOING = {"deletionTimestamp": "now"}
ON_DEAD_NODE = RUNNING["status"] | {
    "conditions": condition("DisruptionTarget", "DeletionByTaintManager")
}


@pytest.mark.parametrize(
    ("status", "words", "items"),
    [
        ("pending", "being made", [JOB]),
        ("pending", "Unschedulable: Insufficient cpu", [JOB, UNPLACED]),
        ("pending", "i/o timeout", [JOB, waiting("ErrImagePull", "dial tcp: i/o timeout")]),
        ("pending", "not found", [JOB, waiting("CreateContainerConfigError", "secret not found")]),
        ("dead", "cannot be pulled", [JOB, waiting("ErrImagePull", "worker:1: not found")]),
        ("dead", "cannot be pulled", [JOB, waiting("ErrImageNeverPull")]),
        ("dead", "out of memory", [JOB, ended("OOMKilled", 137)]),
        ("dead", "keepSec", [JOB, ended("Completed", 0)]),
        ("dead", "code 2", [JOB, ended("Error", 2)]),
        ("dead", "Evicted: low", [JOB, pod(phase="Failed", reason="Evicted", message="low")]),
        ("dead", "node n1 is down", [JOB, pod(GOING, **ON_DEAD_NODE)]),
        ("dead", "Pod was deleted", [JOB, pod(GOING, **RUNNING["status"])]),
        ("dead", "Pod was removed", [failed("BackoffLimitExceeded")]),
        ("dead", "deadline", [failed("DeadlineExceeded"), RUNNING]),
        ("dead", "Job was deleted", [RUNNING]),
    ],
)
def test_states(pool, show, status, words, items):
    show(*items)
    state = pool().state("key")
    assert state.status == status and words in state.detail


def test_a_running_pod_is_entered(pool, show, home):
    show(JOB, RUNNING)
    ours = pool(kubeconfig="~/lab.yaml")
    assert ours.state("key") == WorkerState("ready", name="key-x on n1")
    assert {"pod/key-x", "--context=lab", f"--kubeconfig={home}/lab.yaml"} < {*ours.command("key")}


@pytest.mark.parametrize(
    ("status", "why"), [("pending", "exceeded quota: q"), ("dead", "violates PodSecurity")]
)
def test_events_say_why_there_is_no_pod(pool, show, monkeypatch, status, why):
    monkeypatch.setattr(cluster, "USUAL_START_SEC", 0)
    show(JOB)
    show({"message": f'Error creating: pods "key-x" is forbidden: {why}'}, verb="events")
    state = pool().state("key")
    assert state.status == status and state.detail.endswith(why)


def test_a_container_that_keeps_failing_is_given_up(pool, show, monkeypatch):
    monkeypatch.setattr(cluster, "FAILING_SEC", -1)
    show(JOB, waiting("ImagePullBackOff"))
    assert pool().state("key").status == "dead"


def test_only_trouble_that_will_not_pass_refuses_a_job(pool, kubectl, show):
    ours, error = pool(), kubectl / "create.error"
    error.write_text('Error from server (AlreadyExists): jobs.batch "key" already exists')
    ours.acquire("key", 0)
    error.write_text("E0104 12:00:00.1 noise\nThe connection to the server was refused")
    with pytest.raises(ConnectionError, match=r"^The connection"):
        ours.acquire("key", 0)
    error.write_text("Error from server (Forbidden): no right")
    with pytest.raises(Refused, match="no right"):
        ours.acquire("key", 0)
    error.write_text('Error from server (Forbidden): jobs "key" is forbidden: exceeded quota: q')
    ours.acquire("key", 0)
    assert ours.state("key") == WorkerState("pending", "exceeded quota: q")
    error.unlink()
    show(JOB, RUNNING)
    assert ours.state("key").status == "ready"
    # The job goes on while its user logs in again.
    (kubectl / "get.error").write_text("error: You must be logged in to the server")
    with pytest.raises(ConnectionError):
        ours.state("key")


def test_problems(pool, kubectl, monkeypatch):
    assert pool().problems() == []
    assert "--dry-run=server" in (kubectl / "create.argv").read_text()
    (kubectl / "create.warning").write_text("Warning: would violate PodSecurity")
    assert "would violate" in pool().problems()[0]
    (kubectl / "denied").write_text("list events")
    assert "you may not: list events." in pool().problems()[0]
    monkeypatch.setattr("aicli_plugin_kubernetes.kubectl.find_program", lambda name: None)
    with pytest.raises(Refused, match="needs `kubectl`"):
        pool().problems()
