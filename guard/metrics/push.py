"""Pushing to a Pushgateway, which keeps only the last push of each group."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

import structlog
import tenacity
from prometheus_client import Metric, push_to_gateway
from prometheus_client.exposition import basic_auth_handler

from guard.base.errors import UsageError
from guard.metrics.families import Families, events, totals
from guard.metrics.journals import Snapshot
from guard.records.notify import may_pass

JOB = "model-floor"

log = structlog.get_logger()


class Gateway:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            host = (parts.hostname or "").encode("idna")  # as the socket will, which fails on an empty label
            is_valid = parts.scheme in ("http", "https") and host and parts.port != 0
        except ValueError:
            is_valid = False
        # An @ in the path means that a password's slash ended the host early.
        if not is_valid or not url.isascii() or " " in url or parts.query or parts.fragment or "@" in parts.path:
            # The URL may hold a password, so it isn't repeated.
            raise UsageError("--push needs the Pushgateway's address, such as http://127.0.0.1:9091.")
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        # prometheus-client sends no credentials unless it has both, and a token often comes with no password.
        username, password = parts.username and unquote(parts.username), unquote(parts.password or "")
        self._handler = partial(basic_auth_handler, username=username, password=password)

    def publish(self, snapshot: Snapshot) -> None:
        if not snapshot.pipelines:
            log.warning("nothing to push: no run is recorded; see --state-dir")
        try:
            for labels, families in _groups(snapshot):
                self._push(labels, families)
        except (OSError, HTTPException) as error:
            raise OSError(f"can't push to {self._url}: {error}") from None

    @tenacity.retry(
        retry=tenacity.retry_if_exception(may_pass),
        stop=tenacity.stop_after_attempt(5) | tenacity.stop_before_delay(20),
        wait=tenacity.wait_exponential(multiplier=0.5),
        before_sleep=lambda state: log.warning("push failed; trying again", attempt=state.attempt_number),
        reraise=True,
    )
    def _push(self, labels: dict[str, str], families: Families) -> None:
        push_to_gateway(self._url, JOB, families, labels, timeout=5, handler=self._handler)


def _groups(snapshot: Snapshot) -> Iterator[tuple[dict[str, str], Families]]:
    """Each kind of event has a group of its own, so that a runner that saw none can't erase another's."""
    groups: dict[tuple[tuple[str, str], ...], list[Metric]] = defaultdict(list)
    for family in events(snapshot.pipelines):
        for sample in family.samples:
            alone = Metric(family.name, family.documentation, family.type)
            alone.samples.append(sample)
            # A group for each run would stay for good.
            groups[tuple(label for label in sample.labels.items() if label[0] != "run_id")].append(alone)
    for labels, families in groups.items():
        yield dict(labels), Families(families)
    for name, pipeline in snapshot.pipelines.items():
        yield {"pipeline": name}, Families(totals({name: pipeline}))
