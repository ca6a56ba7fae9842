import re

from typer.testing import CliRunner

from engine.cli.app import app


def test_the_demo_refines_mid_run_and_beats_the_plain_policies(tmp_path):
    page = tmp_path / "demo.html"
    result = CliRunner().invoke(app, ["demo", "--html", str(page)], env={"COLUMNS": "200"})
    assert result.exit_code == 0, result.output

    def share(policy):
        return int(re.search(rf"^{policy}.* (-?\d+)% ", result.stdout, re.MULTILINE)[1])

    assert re.search(r"^Live: ", result.stdout, re.MULTILINE)
    assert share("Oracle") == 100 > share("Engine") > share("Best single action") > share("Random")
    assert share("Perfect today, blind to fatigue") < share("Never contact") == 0

    low, high = map(float, re.search(r"\((\S+) to (\S+)\) a customer", result.stdout).groups())
    truth = float(re.search(r"^Engine +(\S+) +\d+%", result.stdout, re.MULTILINE)[1])
    assert 0 < low < truth < high
    assert "The engine earns more than the holdout" in page.read_text(encoding="utf-8")
