import itertools
import os
import sys

import pytest

from guard.records import pruning
from guard.records.pruning import prune
from tests.metrics.history import History
from tests.metrics.servers import call

# Dies just before its Nth call that changes the disk.
DYING_PRUNER = """
import os, sys
from guard.records import pruning, state
left = int(sys.argv[2])
def mortal(step):
    def call(*arguments):
        global left
        left -= 1
        return step(*arguments) if left else os._exit(9)
    return call
os.rename, os.replace, os.unlink = map(mortal, (os.rename, os.replace, os.unlink))
pruning.prune(state.StateDir(sys.argv[1]), "blog", -1)
"""


@pytest.fixture
def history(tmp_path):
    return History(tmp_path)


def test_files_go_by_their_last_write_and_their_counts_stay(history):
    history.run(day="2999-01-01", switch=("auto", "below"))
    history.run(day="2001-01-01")
    before = history.scrape_afresh().counters
    history.age("2999-01-01")
    history.prune()
    assert [file.name for file in history.folder.glob("*.jsonl")] == ["2001-01-01.jsonl"]
    assert history.scrape_afresh().counters == before


def test_sidecars_links_and_other_pipelines_are_left_alone(history, tmp_path):
    other = History(tmp_path, "other")
    other.run()
    history.run()
    sidecar = history.folder / "post.md.models.jsonl"
    sidecar.write_text("kept\n")
    history.file("2020-01-01").symlink_to(sidecar)
    history.prune(keep=-1)
    assert not history.file().exists()
    assert history.file("2020-01-01").read_text() == "kept\n"
    assert other.file().exists()


@pytest.mark.parametrize("repeats", [0, 1])
def test_dying_at_any_step_loses_and_repeats_nothing_even_if_the_name_is_used_again(tmp_path, repeats):
    for step in itertools.count(1):
        history = History(tmp_path / str(step))
        line = history.line("error", component="gate").encode() + b"\n"
        history.add_bytes(line)
        history.run(day="2026-03-03")
        history.scrape()
        status = call(sys.executable, "-c", DYING_PRUNER, history.state.path, step).returncode
        if repeats:
            history.add_bytes(line)
        for _ in range(2):
            for metrics in (history.scrape(), history.scrape_afresh()):
                assert (metrics("errors_total"), metrics("runs_total")) == (1 + repeats, 1)
            history.prune(keep=-1)
        assert sorted(os.listdir(history.folder)) == ["pruned.json", "pruning.lock"]
        if status != 9:
            break
    assert (step, status) == (7, 0)


def test_a_file_written_to_since_it_was_listed_stays(history, monkeypatch):
    history.run()
    history.age()
    lock = pruning.lock
    monkeypatch.setattr(pruning, "lock", lambda path: history.run() and lock(path))
    history.prune()
    assert history.file().read_text().count('"seal"') == 2


def test_nothing_is_dropped_while_the_earlier_counts_are_damaged(history):
    history.run()
    (history.folder / "pruned.json").write_text("{")
    history.prune(keep=-1)
    assert history.file().exists()
    assert (history.folder / "pruned.json").read_text() == "{"


def test_a_pipeline_that_never_ran_has_nothing_to_prune(history):
    prune(history.state, "never-run", -1)
    assert os.listdir(history.state.journal) == ["blog"]
