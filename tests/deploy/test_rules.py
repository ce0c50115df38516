import re
import sys

import yaml

from tests.metrics.servers import ROOT, output_of, program

FOLDER = ROOT / "deploy/prometheus"
RULES = [rule for group in yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"] for rule in group["rules"]]


def test_the_rules_pass_their_promtool_tests():
    output_of(program("promtool"), "test", "rules", FOLDER / "rules.test.yml")


def test_the_configuration_is_valid_as_shipped():
    output_of(program("promtool"), "check", "config", FOLDER / "prometheus.yml")
    output_of(program("amtool"), "check-config", FOLDER / "alertmanager.yml")


def test_every_alert_has_a_test_and_links_to_its_section_of_the_runbook():
    names = {rule["alert"] for rule in RULES}
    assert set(re.findall(r'alertname="(\w+)"', (FOLDER / "rules.test.yml").read_text())) == names
    assert set(re.findall(r"^## (ModelFloor\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)) == names
    for rule in RULES:
        assert rule["annotations"]["runbook"].endswith(f"#{rule['alert'].lower()}")


def test_the_runbook_that_prometheus_serves_is_the_one_in_the_docs():
    rendered = output_of(sys.executable, FOLDER / "render_runbook.py")
    assert (FOLDER / "pages/runbook.html").read_text() == rendered, "render_runbook.py says how to renew it"
