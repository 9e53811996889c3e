"""The files in deploy/, read by the tools that they are for."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import httpx
import jsonschema
import pytest
import yaml

from flows.settings import load_job
from tests.clusters import ROOT
from tests.jobs import summary_of, write_dataset
from tests.servers import lacking, require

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
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(built)}


def closed(schema):
    """Kubernetes drops the fields that a schema does not know. Here they are errors."""
    for inner in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        closed(inner)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def test_the_dask_cluster_fits_the_operators_schema(manifests):
    package = find_spec("dask_kubernetes") or lacking("dask-kubernetes is not installed")
    file = next(Path(package.origin).parent.rglob("crds/daskcluster.yaml"))
    [version] = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    spec = manifests["DaskCluster"]["spec"]
    jsonschema.Draft4Validator(schema).validate(spec)

    [worker] = spec["worker"]["spec"]["containers"]
    [driver] = manifests["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert worker["image"] == driver["image"] != "saliency-flows"
    assert load_job(DEPLOY / "kubernetes/job.toml").scheduler in worker["args"]
    assert spec["scheduler"]["service"]["type"] == "ClusterIP"


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, inner in items for leaf in leaves(inner, (*path, key))}


@pytest.mark.parametrize("kind", ["CronJob", "NetworkPolicy"])
def test_kubernetes_knows_every_field(manifests, kind):
    """Decoding into its own types drops any other."""
    command = [require("kubectl-convert"), "--local", "--validate=false", "-f", "-", "-o", "json"]
    command += ["--output-version", manifests[kind]["apiVersion"]]
    decoded = run(*command, input=json.dumps(manifests[kind]), env={"KUBECONFIG": os.devnull})
    assert leaves(manifests[kind]) <= leaves(json.loads(decoded.stdout)["items"][0])


def test_prefect_yaml_deploys_and_a_worker_runs_it(tmp_path, running_prefect):
    write_dataset(tmp_path / "data", 3)
    job = tmp_path / "job.toml"
    job.write_text('images = "data"\nout = "out"\nmethods = ["centre"]\nworkers = 1\n')
    env = {"SALIENCY_JOB": str(job), "PREFECT_HOME": str(tmp_path / "prefect"), "DO_NOT_TRACK": "1"}

    def prefect(*arguments):
        run(sys.executable, "-m", "prefect", *arguments, env=env, cwd=tmp_path, timeout=300)

    prefect("work-pool", "create", "saliency", "--type", "process")
    prefect("deploy", "--all", "--prefect-file", DEPLOY / "prefect.yaml")
    with httpx.Client(base_url=running_prefect, timeout=60, trust_env=False) as api:
        deployment = api.get("/deployments/name/saliency/nightly").json()
        assert deployment["global_concurrency_limit"]["limit"] == 1
        assert deployment["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
        assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
        flow_run = api.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).json()
        prefect("worker", "start", "--pool", "saliency", "--run-once")
        assert api.get(f"/flow_runs/{flow_run['id']}").json()["state_type"] == "COMPLETED"
    assert summary_of(tmp_path / "out")["computed"]["centre"] == 3
