import base64
import json

import pytest

from guard.base.codec import digest
from guard.base.errors import UsageError
from guard.records.journal import Journal
from guard.records.types import FileSeal, Served
from tests.metrics.servers import call, program
from tests.repository.project import COMMIT, FLOOR, OTHER, WEAK

P256 = "EC -pkeyopt ec_paramgen_curve:P-256"


def make_key(project, name, algorithm=P256):
    project.shell(
        f"cd ..; openssl genpkey -algorithm {algorithm} -out {name}; openssl pkey -in {name} -pubout >{name}.pub"
    )
    return project.root / name, project.root / f"{name}.pub"


def sealed_draft(project, model=FLOOR):
    made = {"sha256_before": None, "sha256_after": digest("text"), "change": "created", "tainted": False, "exact": True}
    seal = FileSeal(verdict="approved", floor=[FLOOR], responses=[Served(model, None, 1, True)], **made)
    project.put({"draft.md": "text", "draft.md.models.jsonl": Journal(project.state, "blog", "run").line(seal) + "\n"})


@pytest.mark.parametrize("algorithm", [P256, "ED25519"])
def test_cosign_verifies_an_artifact_and_a_record(project, algorithm):
    private, public = make_key(project, "ours", algorithm)
    sealed_draft(project)
    with project.run() as run:
        run.write("post.md", "One.\n")
    files = (project.work / "draft.md", *project.records())
    assert project.command("attest", *files, "--key", private).exit_code == 0
    for file in files:
        words = [program("cosign"), "verify-blob-attestation", "--key", public, "--bundle", f"{file}.sigstore.json"]
        words += ["--type", "urn:model-floor:approval:v1", "--insecure-ignore-tlog", file]
        assert (done := call(*words)).returncode == 0, done.stderr
        assert project.command("verify", file, "--key", public).exit_code == 0
        file.write_text(file.read_text() + " ")
        assert (call(*words).returncode, project.command("verify", file, "--key", public).exit_code) == (1, 4)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("rm draft.md.sigstore.json", "not signed"),
        ("echo {} > draft.md.sigstore.json", "damaged"),
        (f"sed -i s/{FLOOR}/{OTHER}/g draft.md.models.jsonl", "not those that were signed"),
        ("cp ../theirs.pub ../ours.pub", "not made with this key"),
    ],
)
def test_with_a_key_only_what_was_signed_is_approved(project, change, reason):
    (private, public), _ = make_key(project, "ours"), make_key(project, "theirs")
    sealed_draft(project)
    project.command("attest", "draft.md", "--key", private)
    project.shell(change)
    done = project.command("verify", "draft.md", "--key", public, "--json")
    assert (done.exit_code, project.command("verify", "draft.md").exit_code) == (4, 0)
    assert reason in json.loads(done.stdout)[0]["reason"]


def test_a_changed_payload_fails(project):
    private, public = make_key(project, "ours")
    sealed_draft(project)
    project.command("attest", "draft.md", "--key", private)
    bundle = json.loads((project.work / "draft.md.sigstore.json").read_text())
    envelope = bundle["dsseEnvelope"]
    envelope["payload"] = base64.b64encode(base64.b64decode(envelope["payload"]) + b" ").decode()
    project.put({"draft.md.sigstore.json": json.dumps(bundle)})
    assert project.command("verify", "draft.md", "--key", public).exit_code == 4


def test_only_what_is_approved_is_signed(project):
    private, _ = make_key(project, "ours")
    sealed_draft(project, WEAK)
    with project.run("failed") as run:
        run.write("post.md", "One.\n")
    statuses = [
        project.command("attest", file, "--key", private).exit_code
        for file in ("draft.md", *project.records(), "app.py")
    ]
    assert (statuses, list(project.work.rglob("*.sigstore.json"))) == ([3, 4, 4], [])


def test_an_unsigned_records_lines_are_not_excused(project):
    (private, public), (_, other) = make_key(project, "ours"), make_key(project, "theirs")
    with project.run() as run:
        run.bash(f"echo a > a.md; {COMMIT}")
    assert project.review(4, "--key", public, "--allow-unrecorded") == {"a.md": {"unverified": 1}}
    project.command("attest", *project.records(), "--key", private)
    project.shell(COMMIT)
    assert project.review(0, "--key", public) == {"a.md": {"approved": 1}}
    assert project.review(4, "--key", other) == {"a.md": {"unverified": 1}}


def test_the_wrong_kind_of_key_is_refused(project):
    (private, public), (long, _) = make_key(project, "ours"), make_key(project, "long", P256.replace("256", "384"))
    for name, key, message in (
        ("attest", public, "private key"),
        ("verify", private, "public key"),
        ("attest", long, "neither"),
    ):
        with pytest.raises(UsageError, match=message):
            project.command(name, "app.py", "--key", key)
