"""The shipped rules and dashboard on a live Prometheus, fed from written journals."""

import json
import os
import re
import time

import pytest

from guard.base.clock import timestamp
from tests.deploy.stack import monitoring
from tests.metrics.history import History
from tests.metrics.servers import EXPORTER, ROOT, eventually, exporter, get, output_of, pushgateway

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
DIED = ("ModelFloorRunDied", "critical")
NOT_APPROVED = ("ModelFloorRunNotApproved", "warning")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    history = History(folder)
    history.run(switch=("resume", "met"))
    history.run("failed")
    with (
        exporter(*history.flags) as served,
        pushgateway() as gateway,
        monitoring(folder, [served], [gateway]) as stack,
    ):
        yield stack, folder, gateway


def test_every_query_of_the_dashboard_returns_data(live):
    stack, _, _ = live
    stack.expect_alerts("blog", NOT_APPROVED)
    (variable,) = (entry for entry in DASHBOARD["templating"]["list"] if entry["type"] == "query")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert "blog" in stack.ask(f"label/{label}/values", **{"match[]": metric})
    for target in (target for panel in DASHBOARD["panels"] for target in panel["targets"]):
        for choice in ("blog", variable["allValue"]):
            series = stack.query(target["expr"].replace("$pipeline", choice))
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= series[0]["metric"].keys()


def test_the_rules_and_the_exporter_agree_on_every_name(live):
    stack, folder, _ = live
    history = History(folder, "troubled")
    long_ago = timestamp(time.time() - 600)
    history.add("start", lock="gone", expect_every_seconds=60, timestamp=long_ago)
    history.add("switch", source="sdk", floor="below", cache_write_usd=6)
    history.add("denial", hook="PreModelSwitch")
    history.add("error", component="gate")
    history.add_bytes(b"damage\n")
    names = ["RunNotApproved", "PipelineStopped", "CacheSpend", "SwitchRefused", "GuardError", "JournalDamaged"]
    warnings = [(f"ModelFloor{name}", "warning") for name in names]
    stack.expect_alerts("troubled", ("ModelFloorRequestedSwitch", "warning"), DIED, *warnings)
    assert all("troubled" in alert["annotations"]["summary"] for alert in stack.delivered("troubled"))


def test_each_of_two_fresh_runners_that_push_is_heard_of(live, tmp_path):
    stack, _, gateway = live
    runs = []
    for count in (1, 2):
        runner = History(tmp_path / str(count), "pushed")
        runs.append(runner.run(switch=("auto", "met")))
        output_of(*EXPORTER, "--once", "--push", f"http://{gateway}", *runner.flags)
        eventually(lambda count=count: len({alert["labels"]["at"] for alert in stack.delivered("pushed")}) == count)
    stack.expect_alerts("pushed", ("ModelFloorFallback", "warning"))
    assert stack.advice("pushed") == {f"show --run {run}" for run in runs}


def test_an_alert_leads_to_its_own_run_and_to_its_section_of_the_runbook(live):
    stack, folder, _ = live
    history = History(folder, "mixed")
    _, bad, _ = history.run(), history.run("below_floor"), history.run()
    stack.expect_alerts("mixed", ("ModelFloorRunBelowFloor", "critical"))
    assert stack.advice("mixed") == {f"show --run {bad}"}
    page, section = stack.delivered("mixed")[0]["annotations"]["runbook"].split("#")
    assert f'<h2 id="{section}">ModelFloorRunBelowFloor</h2>' in get(page)


@pytest.mark.parametrize("recovers", [True, False], ids=["recovers", "dies"])
def test_a_halted_run_is_a_warning_while_it_waits_and_pages_only_if_it_dies(live, recovers):
    stack, folder, _ = live
    name, fallback = f"halted-{recovers}", ("ModelFloorFallback", "warning")
    history = History(folder, name)
    held = history.start(name)
    history.add("switch", name, source="auto", floor="below")
    history.add("halt", name, verdict="below_floor", reason="weak")
    stack.expect_alerts(name, fallback)
    if recovers:
        history.add("retry", name, attempt=1, model=None, discarded=1)
        history.add("seal", name, verdict="approved")
    os.close(held)
    stack.expect_alerts(name, fallback, *([] if recovers else [DIED, NOT_APPROVED]))
    assert stack.advice(name) == {f"show --run {name}"}


@pytest.mark.parametrize("first", ["approved", None], ids=["sealed", "dead"])
def test_a_counted_run_that_turns_out_below_the_floor_alerts_and_the_dashboard_moves_it(live, first):
    stack, folder, _ = live
    pipeline = f"changed-{first}"
    history = History(folder, pipeline)
    held = history.start(pipeline)
    if first:
        history.add("seal", pipeline, verdict=first, amends=None)
    os.close(held)
    before = [] if first else [NOT_APPROVED]
    stack.expect_alerts(pipeline, *before)
    history.add("seal", pipeline, verdict="below_floor", amends=first)
    stack.expect_alerts(pipeline, ("ModelFloorRunBelowFloor", "critical"), *before)
    (panel,) = (panel for panel in DASHBOARD["panels"] if panel["title"] == "Runs")
    shown = stack.query(panel["targets"][0]["expr"].replace("$pipeline", pipeline) + " != 0")
    assert [(series["metric"]["verdict"], series["value"][1]) for series in shown] == [("below_floor", "1")]
