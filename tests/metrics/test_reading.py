import os
import shutil
from pathlib import Path

import pytest

from guard.metrics import reading
from guard.records.tally import Tally
from tests.metrics.history import DAY

NEXT_DAY = "2026-03-03"


@pytest.fixture
def lines_read(monkeypatch):
    lines, add_line = [], Tally.add_line
    monkeypatch.setattr(Tally, "add_line", lambda tally, line: (lines.append(line), add_line(tally, line)))
    return lines


def test_only_new_lines_are_read_even_after_pruning_and_a_restart(history, lines_read):
    history.run()
    history.run(day=NEXT_DAY)
    history.scrape()
    history.age()
    history.prune()
    history.restart()
    history.add("error", day=NEXT_DAY, component="gate")
    lines_read.clear()
    metrics = history.scrape()
    assert (len(lines_read), metrics("runs_total"), metrics("errors_total")) == (1, 2, 1)


def test_a_half_written_line_waits_for_its_end(history):
    line = history.line("seal", verdict="approved").encode() + b"\n"
    for part, runs in [(line[:20], 0), (line[20:-1], 0), (line[-1:], 1)]:
        history.add_bytes(part)
        metrics = history.scrape()
        assert (metrics("runs_total"), metrics("damaged_records_total")) == (runs, 0)


def test_a_torn_line_costs_only_itself(history):
    history.add_bytes(b'{"v":1,"eve')
    history.scrape()
    history.run()
    metrics = history.scrape()
    assert (metrics("runs_total"), metrics("damaged_records_total")) == (1, 1)


def test_what_was_pruned_before_the_exporter_saw_it_counts(history):
    history.run()
    history.scrape()
    history.run()
    history.prune(keep=-1)
    history.run()
    assert history.scrape()("runs_total") == 3


def test_a_pruned_name_that_comes_back_with_the_same_bytes_counts_again(history):
    history.run()
    content = history.file().read_bytes()
    history.scrape()
    history.prune(keep=-1)
    history.file().write_bytes(content)
    assert history.scrape()("responses_total") == 4


@pytest.mark.parametrize("step", ["_names", "_count_files", "_pruned"])
def test_pruning_in_the_middle_of_a_read_changes_no_count(history, monkeypatch, step):
    history.run()
    history.run(day=NEXT_DAY)
    history.age()
    original = getattr(reading, step)

    def then_prune(*arguments):
        result = original(*arguments)
        history.prune()
        return result

    monkeypatch.setattr(reading, step, then_prune)
    assert [history.scrape()("runs_total") for _ in range(2)] == [2, 2]
    assert not history.file().exists()


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: os.truncate(file, 0), lambda file: file.write_text("\n")])
def test_a_file_harmed_by_hand_takes_no_count_back(history, harm):
    history.run()
    history.run(day=NEXT_DAY)
    history.scrape()
    harm(history.file())
    history.restart()
    assert history.scrape()("runs_total") == 2
    history.run(day=NEXT_DAY)
    assert history.scrape()("runs_total") == 3


def test_a_restored_copy_does_not_count_twice(history, tmp_path):
    history.run()
    history.scrape()
    os.replace(shutil.copy(history.file(), tmp_path), history.file())
    assert history.scrape()("runs_total") == 1


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("nowhere", path)])
def test_an_unreadable_file_is_reported_and_the_rest_is_counted(history, make):
    history.run()
    make(history.file(NEXT_DAY))
    metrics = history.scrape()
    assert (metrics("runs_total"), metrics("unreadable_files")) == (1, 1)


def test_damage_to_the_pruned_counts_is_reported_and_takes_nothing_back(history):
    history.run()
    history.prune(keep=-1)
    history.scrape()
    (history.folder / "pruned.json").write_text("{")
    assert history.scrape()("unreadable_files") == 1
    history.run()
    assert history.scrape()("runs_total") == 2


def test_a_journal_that_cannot_be_listed_is_reported_and_keeps_its_counts(history):
    history.run()
    history.scrape()
    os.rename(history.state.journal, history.state.journal + ".away")
    Path(history.state.journal).touch()
    metrics = history.scrape()
    assert (metrics("runs_total"), metrics("exporter_unreadable_state_dirs")) == (1, 1)


def test_a_pipeline_whose_folder_is_removed_is_retired(history):
    history.run(expect_every_seconds=60)
    history.scrape()
    shutil.rmtree(history.folder)
    assert history.scrape().matching("expect_every_seconds") == []


def test_a_damaged_or_unwritable_cache_changes_no_count(history):
    history.run(day=DAY)
    history.scrape()
    (bookmark,) = Path(history.cache).iterdir()
    bookmark.write_text("[")
    history.restart()
    assert history.scrape()("runs_total") == 1
    shutil.rmtree(history.cache)
    Path(history.cache).touch()
    history.run()
    assert history.scrape()("runs_total") == 2
