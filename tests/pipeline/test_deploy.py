"""The files in deploy/, read by the tools that they are for."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from flows.settings import load_job
from tests.clusters import ROOT
from tests.jobs import summary_of, write_dataset
from tests.servers import require

DEPLOY = ROOT / "deploy"
PASSWORDS = {"POSTGRES_PASSWORD": "one", "PREFECT_PASSWORD": "two", "S3_PASSWORD": "three"}


def run(*command, env=None, status=0, **options):
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def compose_config(passwords, **options):
    files = ["--env-file", os.devnull, "--file", DEPLOY / "compose/compose.yaml"]
    return run(
        require("docker-compose"), *files, "config", "--format=json", env=passwords, **options
    )


def test_compose_opens_ports_only_to_its_host():
    services = json.loads(compose_config(PASSWORDS).stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2
    build = services["tls"]["build"]
    assert Path(build["context"], build["dockerfile"]).samefile(DEPLOY / "Dockerfile")
    scheduler = load_job(DEPLOY / "compose/jobs/job.toml").scheduler
    assert scheduler in services["scheduler"]["command"]
    assert scheduler in services["worker"]["command"]


@pytest.mark.parametrize("name", PASSWORDS)
def test_compose_has_no_default_password(name):
    assert name in compose_config({**PASSWORDS, name: ""}, status=1).stderr


@pytest.fixture(scope="module")
def manifests():
    built = run(require("kubectl"), "kustomize", DEPLOY / "kubernetes").stdout
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(built)}


def test_a_new_tag_replaces_the_scheduler_and_the_workers_with_the_driver(manifests):
    scheduler, worker = (
        manifests["Deployment", f"saliency-{role}"] for role in ("scheduler", "worker")
    )
    driver = manifests["CronJob", "saliency-nightly"]["spec"]["jobTemplate"]
    pods = [each["spec"]["template"] for each in (scheduler, worker, driver)]
    [image] = {container["image"] for pod in pods for container in pod["spec"]["containers"]}
    assert image != "saliency-flows"
    assert scheduler["spec"]["strategy"] == worker["spec"]["strategy"] == {"type": "Recreate"}

    def selected(labels):
        return [labels.items() <= pod["metadata"]["labels"].items() for pod in pods]

    service = manifests["Service", "saliency-scheduler"]["spec"]
    assert (service["type"], selected(service["selector"])) == ("ClusterIP", [True, False, False])
    assert selected(worker["spec"]["selector"]["matchLabels"]) == [False, True, False]
    assert all(
        selected(manifests["NetworkPolicy", "saliency"]["spec"]["podSelector"]["matchLabels"])
    )
    address = load_job(DEPLOY / "kubernetes/job.toml").scheduler
    assert address == f"tls://saliency-scheduler:{service['ports'][0]['port']}"
    assert address in pods[1]["spec"]["containers"][0]["args"]


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, inner in items for leaf in leaves(inner, (*path, key))}


def test_kubernetes_knows_every_field(manifests):
    """Decoding into its own types drops any other."""
    for manifest in manifests.values():
        command = [require("kubectl-convert"), "--local", "--validate=false", "-f", "-"]
        command += ["-o", "json", "--output-version", manifest["apiVersion"]]
        decoded = run(*command, input=json.dumps(manifest), env={"KUBECONFIG": os.devnull})
        assert leaves(manifest) <= leaves(json.loads(decoded.stdout)["items"][0])


def test_prefect_yaml_deploys_and_a_worker_runs_it(tmp_path, running_prefect, prefect_http):
    write_dataset(tmp_path / "data", 3)
    job = tmp_path / "job.toml"
    job.write_text('images = "data"\nout = "out"\nmethods = ["centre"]\nworkers = 1\n')
    env = {"SALIENCY_JOB": str(job), "PREFECT_HOME": str(tmp_path / "prefect"), "DO_NOT_TRACK": "1"}

    def prefect(*arguments):
        run(sys.executable, "-m", "prefect", *arguments, env=env, cwd=tmp_path, timeout=300)

    prefect("work-pool", "create", "saliency", "--type", "process")
    prefect("deploy", "--all", "--prefect-file", DEPLOY / "prefect.yaml")
    deployment = prefect_http.get("/deployments/name/saliency/nightly").json()
    assert deployment["global_concurrency_limit"]["limit"] == 1
    assert deployment["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
    assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    flow_run = prefect_http.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).json()
    prefect("worker", "start", "--pool", "saliency", "--run-once")
    assert prefect_http.get(f"/flow_runs/{flow_run['id']}").json()["state_type"] == "COMPLETED"
    assert summary_of(tmp_path / "out")["computed"]["centre"] == 3
