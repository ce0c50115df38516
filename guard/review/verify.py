"""An artifact's verdict, from its bytes and its sidecar alone, or that of a run's record in a repository."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from guard.base.codec import digest_bytes
from guard.base.errors import EvidenceError, describe
from guard.base.files import read_bytes, sha256_of, size_of
from guard.judge.verdict import BELOW_FLOOR, UNVERIFIED, Judgement, Verdict
from guard.policy.rules import Policy
from guard.records.history import SidecarHistory
from guard.records.rejudging import judge_seal
from guard.records.sidecar import SUFFIX
from guard.records.types import FileSeal
from guard.repository.lines import SIGNATURE
from guard.repository.record import is_record, parse_record, with_doubt

if TYPE_CHECKING:
    from guard.repository.signatures import PublicKey

_LARGEST_TEXT = 64 << 20
_LINE_ENDINGS = (
    "only its line endings differ from what was sealed. If git changed them, mark the file -text in .gitattributes"
)


@dataclass
class Finding:
    artifact: str
    verdict: Verdict
    reason: str | None
    sha256: str | None = None
    seal: FileSeal | None = None  # of the run that last changed the file
    made_by_command: bool = False
    edit_of_unrecorded_text: bool = False
    later_halted_runs: list[str] = field(default_factory=list)

    @property
    def judgement(self) -> Judgement:
        return Judgement(self.verdict, self.reason)

    @property
    def remarks(self) -> list[str]:
        """What a reviewer should know, whatever the verdict."""
        said = {
            "a command of the run made or changed it, so no model is known to have written it": self.made_by_command,
            "it is an edit of text that no guarded run recorded": self.edit_of_unrecorded_text,
        }
        halted = [f"a later run was halted and left it untouched: {run}" for run in self.later_halted_runs[-3:]]
        return [remark for remark, applies in said.items() if applies] + halted


def named_files(paths: Iterable[str]) -> list[str]:
    """`drafts/*` names the sidecars and signatures too."""
    return list(dict.fromkeys(path.removesuffix(SIGNATURE).removesuffix(SUFFIX) for path in paths))


def verify(artifact: str, in_force: Policy | None = None, key: "PublicKey | None" = None) -> Finding:
    finding, seals = verify_with_seals(artifact, in_force)
    if key and finding.sha256:
        try:
            objection = key.objection(read_bytes(artifact + SIGNATURE), finding.sha256, seals)
        except OSError as error:
            objection = "it is not signed" if isinstance(error, FileNotFoundError) else describe(error)
        finding.verdict, finding.reason = with_doubt(finding.judgement, objection)
    return finding


def verify_with_seals(artifact: str, in_force: Policy | None) -> tuple[Finding, list[FileSeal]]:
    """With the seals that the verdict rests on, which a signature covers."""
    try:
        if is_record(artifact):
            return _verify_record(artifact, in_force), []
        history, sha256 = SidecarHistory.of(artifact), sha256_of(artifact)
    except (OSError, EvidenceError) as error:
        return Finding(artifact, UNVERIFIED, describe(error)), []
    finding = Finding(artifact, *history.judgement(sha256, in_force), sha256)
    finding.later_halted_runs = [
        run for run, seal in history.later.items() if seal.verdict in (BELOW_FLOOR, UNVERIFIED)
    ]
    current = history.current(sha256)
    if version := current or next(reversed(history.latest.values()), None):
        finding.seal, finding.made_by_command = version.seal, version.seal.by_command
        finding.edit_of_unrecorded_text = version.edits_unrecorded_text
        if sha256 and not current and finding.verdict == UNVERIFIED and _differs_in_line_endings(artifact, history):
            finding.reason = _LINE_ENDINGS
    return finding, list(current.seals) if current else []


def _verify_record(path: str, in_force: Policy | None) -> Finding:
    record = parse_record(path, content := read_bytes(path))
    doubt = next((work.doubt for work in record.files if work.doubt), None)
    return Finding(path, *with_doubt(judge_seal(record.seal, in_force), doubt), digest_bytes(content))


def _differs_in_line_endings(artifact: str, history: SidecarHistory) -> bool:
    if size_of(artifact) > _LARGEST_TEXT:
        return False
    unix = read_bytes(artifact).replace(b"\r\n", b"\n")
    return any(history.current(digest_bytes(text)) for text in (unix, unix.replace(b"\n", b"\r\n")))
