"""The image's, Compose's and Kubernetes' own commands, with their users and mounts but no container engine."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from tests.deploy.sandbox import require_sandbox, sandboxed
from tests.metrics.servers import ROOT, eventually, free_address, get, output_of, program, running, scrape

CONTAINERFILE = (ROOT / "deploy/Containerfile").read_text()


def instructions(name):
    return re.findall(rf"^{name} (.*)", CONTAINERFILE, re.MULTILINE)


IMAGE_USER = int(instructions("USER")[0])


def compose_containers():
    command = [program("docker-compose"), "--file", ROOT / "deploy/compose.yaml", "--profile", "pipeline", "config"]
    services = json.loads(output_of(*command, "--format", "json", env={}))["services"]
    for mount in (mount for service in services.values() for mount in service["volumes"]):
        assert mount["type"] == "volume" or Path(mount["source"]).is_file()
    for service in (services["pipeline"], services["exporter"]):
        mounts = [(mount["target"], mount["source"], mount.get("read_only")) for mount in service["volumes"]]
        yield service["command"], mounts, {}, {"uid": IMAGE_USER, "gid": IMAGE_USER}


def kubernetes_containers():
    rendered = output_of(program("kubectl"), "kustomize", ROOT / "deploy/kubernetes", env={})
    specs = {manifest["kind"]: manifest["spec"] for manifest in yaml.safe_load_all(rendered)}
    for owner in (specs["CronJob"]["jobTemplate"]["spec"], specs["Deployment"]):
        pod = owner["template"]["spec"]
        (container,), security = pod["containers"], pod["securityContext"]
        mounts = [(mount["mountPath"], mount["subPath"], mount.get("readOnly")) for mount in container["volumeMounts"]]
        variables = {entry["name"]: entry["value"] for entry in container.get("env", []) if "value" in entry}
        yield container["args"], mounts, variables, {"uid": security["runAsUser"], "gid": security["fsGroup"]}


def test_the_build_context_holds_what_the_image_copies():
    copied = {source for line in instructions("COPY") for source in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)


@pytest.mark.parametrize("containers", [compose_containers, kubernetes_containers])
def test_the_exporter_beside_the_pipeline_counts_its_run(newest_job, tmp_path, containers):
    require_sandbox()
    job, address = newest_job, free_address()
    job.draft = Path("/work/drafts/post.md")

    def volume(name):
        """As Kubernetes prepares one for an fsGroup."""
        folder = tmp_path / "volumes"
        for part in Path(name).parts:
            folder /= part
            folder.mkdir(parents=True, exist_ok=True)
            os.chown(folder, 0, IMAGE_USER)
            folder.chmod(0o2775)
        return folder

    def launch(arguments, mounts, variables, user):
        arguments = [word.replace("0.0.0.0:9793", address) for word in arguments]
        image = dict(word.split("=") for word in instructions("ENV")[0].replace("$PATH", "/usr/bin:/bin").split())
        words = sandboxed(
            [*json.loads(instructions("ENTRYPOINT")[0]), *arguments],
            folder=instructions("WORKDIR")[0],
            readable={inside: volume(name) for inside, name, read_only in mounts if read_only},
            writable={"/home/model-floor": volume("home")}
            | {inside: volume(name) for inside, name, read_only in mounts if not read_only},
            **user,
        )
        return words, job.env | image | variables | {"HOME": "/home/model-floor", "TMPDIR": "/tmp"}

    (pipeline, pipeline_env), (exporter, exporter_env) = (launch(*container) for container in containers())
    with running(*exporter, env=exporter_env):
        eventually(lambda: get(f"http://{address}/healthz"))
        output_of(*pipeline, env=pipeline_env, input="")
        assert scrape(address)("runs_total", pipeline="blog", verdict="approved") == 1
    assert len(list(tmp_path.glob("volumes/work/**/drafts/post.md.models.jsonl"))) == 1
    assert len(list(tmp_path.glob("volumes/cache/*.json"))) == 1
