import json
import time
from itertools import product

import pytest

from guard.base.clock import timestamp
from guard.judge.verdict import WORST_FIRST
from guard.metrics.journals import Journals
from guard.records.state import StateDir
from tests.metrics.history import History, Metrics, read
from tests.support.records import WEAK


def test_each_event_moves_its_own_counter_and_no_other(history):
    history.add("start", lock=None)
    history.add("switch_request", source="command", decision="allowed", estimated_usd=9)
    history.add("denial", hook="PreModelSwitch", source="command", estimated_usd=9)
    history.add("switch", source="auto", floor="below", cache_write_usd=0.25)
    history.add("switch_detail", source="auto", cache_write_usd=0.5)
    history.add("call", tool="Write", model="claude-opus-5")
    history.add("error", component="relay")
    history.add("halt", verdict="below_floor", reason="weak")
    history.add("usage", responses={"claude-opus-4-8": 3}, efforts={"high": 3})
    history.add(
        "seal", verdict="below_floor", responses=[{"model": "claude-opus-4-8", "agent": None, "count": 3, "met": False}]
    )
    history.add("a_future_event", verdict=7)

    counters = history.scrape().counters

    assert {(name, *dict(labels).values()): value for (name, *labels), value in counters.items() if value} == {
        ("model_floor_switches_total", "below", "blog", "auto"): 1,
        ("model_floor_denials_total", "PreModelSwitch", "blog"): 1,
        ("model_floor_runs_total", "blog", "below_floor"): 1,
        ("model_floor_responses_total", "claude-opus-4-8", "blog"): 3,
        ("model_floor_cache_write_usd_total", "blog", "auto"): 0.75,
        ("model_floor_errors_total", "relay", "blog"): 1,
        ("model_floor_efforts_total", "high", "blog"): 3,
    }


def test_every_switch_series_exists_at_zero_from_the_first_run(history):
    history.run()
    assert [sample.value for sample in history.scrape().matching("switches_total")] == [0] * 12


@pytest.mark.parametrize(("first", "second"), list(product(WORST_FIRST, repeat=2)))
def test_a_run_that_is_sealed_again_counts_once_and_a_new_verdict_gets_its_time(history, first, second):
    history.add("start", lock="r")
    history.add("seal", verdict=first, amends=None, timestamp=timestamp(1000))
    history.scrape()
    history.add("seal", verdict=second, amends=first, timestamp=timestamp(2000))
    changed = first != second
    for metrics in (history.scrape(), history.scrape_afresh()):
        assert metrics("runs_total") == metrics("runs_total", verdict=first) == 1
        assert metrics("verdict_changes_total", was=first, verdict=second) == changed
        assert metrics("last_run_timestamp_seconds", verdict=second) == (2000 if changed else 1000)


def test_a_prompt_that_goes_below_the_floor_after_its_seal_counts_once(session):
    session.begin().act()
    session.stop()
    session.stop(WEAK)
    assert session.verdicts() == ["approved", "below_floor"]
    metrics = Metrics(session.guard("exporter", "--once").stdout)
    assert metrics("runs_total") == metrics("verdict_changes_total", was="approved", verdict="below_floor") == 1
    assert metrics("last_run_timestamp_seconds", verdict="below_floor") > 0


@pytest.mark.parametrize(
    "line",
    [
        b"not json",
        b"\0\0\0\0",
        b"\xff\xfe",
        b"[]",
        b"{}",
        b'{"event":["seal"]}',
        b'{"event":"seal","x":' + b"[" * 100_000,
        b'{"v":1,"event":"seal","timestamp":"yesterday","verdict":"approved"}',
        b'{"v":1,"event":"seal","timestamp":"2026-01-01T00:00:00Z","verdict":"fine"}',
        b'{"v":2,"event":"seal","timestamp":"2026-01-01T00:00:00Z","verdict":"approved"}',
        b'{"v":1,"event":"usage","timestamp":"2026-01-01T00:00:00Z","responses":{"claude-opus-5":-1}}',
        b'{"v":1,"event":"start","timestamp":"2026-01-01T00:00:00Z","lock":"../elsewhere"}',
        b'{"v":1,"event":"start","timestamp":"2026-01-01T00:00:00Z","run_id":"\\ud800"}',
    ],
    ids=lambda line: repr(line[:90]),
)
def test_a_damaged_line_is_skipped_and_counted(history, line):
    history.add_bytes(line + b"\n")
    history.run()
    metrics = history.scrape()
    assert (metrics("damaged_records_total"), metrics("runs_total"), metrics("responses_total")) == (1, 1, 2)


def test_blank_lines_are_not_damage(history):
    history.add_bytes(f"\n\n{history.line('error', '', component='hook')}\n".encode())
    metrics = history.scrape()
    assert (metrics("damaged_records_total"), metrics("errors_total", component="hook")) == (0, 1)


@pytest.mark.parametrize("cost", ["NaN", "-1", "1e999", '"0.5"', "null"])
def test_a_bad_cost_does_not_hide_its_switch(history, cost):
    line = history.line("switch", source="auto", floor="met", cause="cut \ud83d", cache_write_usd="COST")
    history.add_bytes(line.replace('"COST"', cost).encode() + b"\n")
    metrics = history.scrape()
    assert (metrics("switches_total"), metrics("cache_write_usd_total")) == (1, 0)


@pytest.mark.parametrize("text", ['a "b"\n/etc/passwd', "\ud800", "arn:aws:bedrock:us-east-2:123456789012:x", ""])
def test_free_text_never_becomes_a_label(history, text):
    history.add("switch", source=text, floor="below")
    history.add("denial", hook=text)
    history.add("error", component=text)
    history.add("usage", responses={text: 1}, efforts={text: 1})
    metrics = history.scrape()
    assert metrics("efforts_total", effort="unknown") == 1
    assert metrics("switches_total", source="unknown") == metrics("denials_total", event="unknown") == 1
    assert metrics("errors_total", component="unknown") == metrics("responses_total", model="unknown") == 1


def test_an_odd_folder_name_stays_text(tmp_path):
    history = History(tmp_path, 'a"b\n')
    history.run()
    assert history.scrape()("runs_total", pipeline='a"b\\n') == 1


def test_the_days_cost_leaves_out_older_switches(history):
    for hours_ago, usd in [(30, 8), (20, 2), (0, 1)]:
        when = timestamp(time.time() - hours_ago * 3600)
        history.add("switch", source="auto", floor="met", cache_write_usd=usd, timestamp=when)
    metrics = history.scrape()
    assert (metrics("day_cache_write_usd"), metrics("cache_write_usd_total")) == (3, 11)


def test_expect_every_follows_the_last_start(history):
    history.run(expect_every_seconds=60)
    assert history.scrape()("expect_every_seconds") == 60
    history.run(expect_every_seconds=None)
    assert history.scrape().matching("expect_every_seconds") == []


def test_the_last_time_is_the_newest_that_is_not_from_a_clock_that_ran_ahead(history):
    for seconds in (time.time() + 10**6, 2000, 1000):
        history.add("seal", verdict="failed", timestamp=timestamp(seconds))
    assert history.scrape()("last_run_timestamp_seconds", verdict="failed") == 2000


def test_state_folders_add_up_and_each_counts_once(tmp_path):
    first, second = History(tmp_path / "a"), History(tmp_path / "b")
    first.run()
    second.run()
    (tmp_path / "link").symlink_to(first.state.path)
    (tmp_path / "mount").mkdir()
    (tmp_path / "mount/journal").symlink_to(first.state.journal)
    others = [StateDir(str(tmp_path / name)) for name in ("link", "mount", "missing")]
    metrics = read(Journals([first.state, first.state, second.state, *others], first.cache))
    assert [sample.value for sample in metrics.matching("runs_total", verdict="approved")] == [2]
    assert metrics("exporter_unreadable_state_dirs") == 0


def test_only_the_last_run_behind_each_event_is_a_label_and_it_outlives_the_journal(history):
    _, last, _ = history.run("failed"), history.run("failed"), history.run()
    history.add("error", "$(reboot)", component="gate")
    history.scrape()
    history.file().write_text("")
    metrics = history.scrape()
    (cause,) = metrics.matching("cause_timestamp_seconds")
    assert cause.labels == {"pipeline": "blog", "verdict": "failed", "run_id": last}
    assert cause.value == metrics("last_run_timestamp_seconds", verdict="failed")


def test_counts_that_the_first_release_pruned_still_count(history):
    tally = {"totals": {"runs failed": 4}, "latest": {"runs failed": 1000.0}, "open_runs": {"r": ["gone", 900.0]}}
    (history.folder / "pruned.json").write_text(json.dumps({"tally": tally, "cursors": {}, "pruned_bytes": 10}))
    metrics = history.scrape()
    assert (metrics("runs_total", verdict="failed"), metrics("runs_total", verdict="unverified")) == (4, 1)
    assert metrics("unreadable_files") == 0
