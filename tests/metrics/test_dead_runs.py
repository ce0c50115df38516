import os
import shutil
import time

import pytest

from guard.base.clock import timestamp
from guard.metrics import follower


def verdicts(metrics):
    return {sample.labels["verdict"]: sample.value for sample in metrics.matching("runs_total") if sample.value}


def test_a_run_is_dead_when_its_lock_is_free_and_never_by_age(history):
    held = history.start("r", timestamp=timestamp(1000))
    assert verdicts(history.scrape()) == {}
    before = time.time()
    os.close(held)
    metrics = history.scrape()
    assert verdicts(metrics) == verdicts(history.scrape()) == verdicts(history.scrape_afresh()) == {"unverified": 1}
    assert metrics("last_run_timestamp_seconds") >= before


def test_an_old_death_found_later_is_dated_by_its_start(history):
    history.add("start", lock="gone", timestamp=timestamp(1000))
    assert history.scrape()("last_run_timestamp_seconds", verdict="unverified") == 1000


def test_a_run_with_no_lock_is_never_dead(history):
    history.add("start", lock=None)
    assert verdicts(history.scrape()) == {}


def test_a_run_that_ends_while_the_exporter_looks_is_not_dead(history, monkeypatch):
    history.add("start", lock="r")
    monkeypatch.setattr(follower, "is_locked", lambda _: history.add("seal", verdict="approved"))
    assert verdicts(history.scrape()) == {"approved": 1}


@pytest.mark.parametrize("recount", [False, True])
def test_a_late_seal_is_a_change_of_verdict_and_leaves_the_death_counted(history, recount):
    history.add("start", lock="r")
    history.scrape()
    history.add("seal", verdict="below_floor", timestamp=timestamp(2000))
    if recount:
        history.add("call", day="2020-01-01")
        history.age("2020-01-01")
        history.prune()
    history.restart()
    metrics = history.scrape()
    assert verdicts(metrics) == {"unverified": 1}
    assert metrics("verdict_changes_total", was="unverified", verdict="below_floor") == 1
    assert metrics("last_run_timestamp_seconds", verdict="below_floor") == 2000


def test_a_run_whose_only_seal_amends_another_counts_as_dead_with_or_without_the_cache(history):
    history.add("start", lock="r")
    history.scrape()
    history.add("seal", verdict="below_floor", amends="unverified")
    metrics = history.scrape()
    assert verdicts(metrics) == {"unverified": 1}
    assert metrics.counters == history.scrape_afresh().counters


def test_a_death_outlives_pruning(history):
    history.add("start", lock="r")
    history.scrape()
    history.add("call")
    history.prune(keep=-1)
    assert verdicts(history.scrape()) == verdicts(history.scrape_afresh()) == {"unverified": 1}


def test_a_run_whose_start_is_pruned_while_it_lives_counts_once(history):
    held = history.start("r")
    history.prune(keep=-1)
    assert verdicts(history.scrape()) == {}
    history.add("seal", verdict="approved")
    os.close(held)
    assert verdicts(history.scrape()) == verdicts(history.scrape_afresh()) == {"approved": 1}


def test_a_seal_filed_before_its_start_by_a_clock_that_went_back_counts_once(history):
    history.add("start", day="2026-03-03", lock="r")
    history.add("seal", day="2026-03-01", verdict="approved")
    assert verdicts(history.scrape()) == {"approved": 1}


def test_a_run_is_not_called_dead_while_its_seal_may_be_in_an_unreadable_file(history):
    history.add("start", lock="r")
    history.file("2999-01-01").mkdir()
    assert verdicts(history.scrape()) == {}
    history.file("2999-01-01").rmdir()
    assert verdicts(history.scrape()) == {"unverified": 1}


def test_a_lock_that_cannot_be_tried_is_reported_and_proves_no_death(history):
    history.add("start", lock="r")
    shutil.rmtree(history.state.locks)
    os.symlink("locks", history.state.locks)
    metrics = history.scrape()
    assert (verdicts(metrics), metrics("unreadable_files")) == ({}, 1)


HALT = {"event": "halt", "verdict": "below_floor", "reason": "weak"}
SWITCH = {"event": "switch", "source": "auto", "floor": "below"}


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize(("record", "pages"), [(HALT, 1), (SWITCH, 1), (SWITCH | {"floor": "met"}, 0)])
def test_a_death_counts_apart_after_a_halt_or_a_switch_below_the_floor(history, record, pages, pruned):
    held = history.start("r")
    history.add(**record)
    history.add("retry", attempt=1, model=None, discarded=1)
    assert history.scrape()("deaths_total") == 0
    if pruned:
        history.prune(keep=-1)
    os.close(held)
    for metrics in (history.scrape(), history.scrape_afresh()):
        assert (
            metrics("deaths_total") == len(metrics.matching("cause_timestamp_seconds", after=record["event"])) == pages
        )
