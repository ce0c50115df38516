"""A quick slice of the campaign. The trials assert the promises themselves."""

import pytest

from tests.campaign.faults import FAULTS, unavailable
from tests.campaign.trials import crowd_trial, fault_trial, healthy_trial, streams_trial

pytestmark = pytest.mark.skipif(bool(unavailable("any")), reason="the campaign needs /proc")


@pytest.mark.parametrize(("seed", "name"), list(enumerate(FAULTS)))
def test_a_fault_breaks_no_promise(tmp_path, seed, name):
    if reason := unavailable(name):
        pytest.skip(f"{name} {reason}")
    fault_trial(tmp_path, seed, name)


def test_runs_at_once_keep_to_their_own_files(tmp_path):
    crowd_trial(tmp_path, seed=0, runs=6)


@pytest.mark.parametrize("seed", range(2))
def test_fifty_streams_at_once(tmp_path, seed):
    streams_trial(tmp_path, seed)


@pytest.mark.parametrize("seed", range(8))
def test_a_healthy_run_is_not_disturbed(tmp_path, seed):
    healthy_trial(tmp_path, seed)
