"""The manifests, judged by a real API server that has no nodes."""

import json

from tests.metrics.servers import ROOT, call, eventually, free_address, output_of, program, running


def test_an_api_server_accepts_the_manifests_under_the_restricted_pod_standard(tmp_path):
    etcd, apiserver, kubectl, openssl = map(program, ("etcd", "kube-apiserver", "kubectl", "openssl"))
    store, peers, address = f"http://{free_address()}", f"http://{free_address()}", free_address()
    output_of(openssl, "genrsa", "-out", tmp_path / "key", "2048")
    (tmp_path / "tokens").write_text("dummy,admin,1,system:masters\n")
    client = [kubectl, f"--server=https://{address}", "--token=dummy", "--certificate-authority=certs/apiserver.crt"]
    options = {"cwd": tmp_path, "env": {"HOME": str(tmp_path)}}
    store_flags = [f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peers}"]
    server_flags = [
        f"--etcd-servers={store}",
        f"--secure-port={address.split(':')[1]}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=certs",
        "--token-auth-file=tokens",
        "--service-account-issuer=test",
        "--service-account-key-file=key",
        "--service-account-signing-key-file=key",
    ]
    with running(etcd, *store_flags, "--unsafe-no-fsync", **options), running(apiserver, *server_flags, **options):
        eventually(lambda: call(*client, "get", "--raw=/readyz", **options).returncode == 0)
        eventually(lambda: call(*client, "get", "namespace", "default", **options).returncode == 0)
        output_of(*client, "label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted", **options)
        strictly = ["--validate=strict", "--warnings-as-errors", "--output=json"]
        applied = output_of(*client, "apply", "--kustomize", ROOT / "deploy/kubernetes", *strictly, **options)
    kinds = {item["kind"] for item in json.loads(applied)["items"]}
    assert kinds == {"CronJob", "Deployment", "PersistentVolumeClaim", "Service"}
