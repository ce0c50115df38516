"""The shipped rules and dashboard on a live Prometheus, fed from written journals."""

import json
import re
import time

import pytest

from guard.base.clock import timestamp
from tests.deploy.stack import monitoring
from tests.metrics.history import History
from tests.metrics.servers import EXPORTER, ROOT, exporter, output_of, pushgateway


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
    assert stack.settled_alerts("blog") == {("ModelFloorRunNotApproved", "warning")}
    dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    (variable,) = (entry for entry in dashboard["templating"]["list"] if entry["type"] == "query")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert "blog" in stack.ask(f"label/{label}/values", **{"match[]": metric})
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        for choice in ("blog", variable["allValue"]):
            series = stack.query(target["expr"].replace("$pipeline", choice))
            assert series, target["expr"]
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
    names = ["RunNotApproved", "PipelineStopped", "RequestedSwitch", "CacheSpend", "SwitchRefused", "GuardError"]
    expected = {f"ModelFloor{name}" for name in [*names, "JournalDamaged"]}
    assert {name for name, _ in stack.settled_alerts("troubled")} == expected
    assert all("troubled" in alert["annotations"]["summary"] for alert in stack.delivered("troubled"))


def test_each_of_two_fresh_runners_that_push_is_heard_of(live, tmp_path):
    stack, _, gateway = live
    for count in (1, 2):
        runner = History(tmp_path / str(count), "pushed")
        runner.run(switch=("auto", "met"))
        output_of(*EXPORTER, "--once", "--push", f"http://{gateway}", *runner.flags)
        assert stack.settled_alerts("pushed") == {("ModelFloorFallback", "warning")}
        assert len({alert["labels"]["at"] for alert in stack.delivered("pushed")}) == count
