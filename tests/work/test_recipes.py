"""The recipes for scheduled runs are taken from the docs, and run against a stand-in for GitHub."""

import configparser
import os
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

from supervisor._cli._paths import default_config
from tests.work import github
from tests.work.test_review import hub  # noqa: F401

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/scheduled.md").read_text()
TASKS = "- [ ] Good\n  $ echo >>$T/runs; touch good\n- [ ] Bad\n  $ touch bad\n"
CONFIG = '[batch]\nworktrees = true\ncheck = "test ! -e bad"\n'


def block(name):
    return re.search(rf"^```{name}\n(.*?)^```", PAGE, re.M | re.S)[1]


@pytest.fixture
def clone(lab, hub):  # noqa: F811
    home = Path.home()
    (own := Path(default_config())).parent.mkdir(parents=True)
    own.write_text(f'agent = "sh"\n{(lab.folder / "config.toml").read_text()}')
    (lab.repo / "tasks.md").write_text(TASKS)
    (lab.repo / "supervisor.toml").write_text(CONFIG)
    lab.commit("mkdir ~/bin")
    lab.sh(f"git push -q origin main && git clone -q {github.URL} ~/night/app")
    (home / "bin/night").write_text(block("sh night"))
    (home / "bin/night").chmod(0o755)
    return home / "night/app"


def pushed(lab):
    """Return the files that each pull request changes."""
    remote = github.GitHub(lab.folder)
    heads = [pull["head"]["ref"] for pull in remote.pulls]
    return [lab.sh(f"git diff --name-only main {head}", remote.bare) for head in heads]


def from_cron():
    return block("crontab").splitlines()[1].split(maxsplit=5)[5]


def from_systemd():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(block("ini night.service"))
    return unit["Service"]["ExecStart"].replace("%h", str(Path.home()))


@pytest.mark.parametrize("command", [from_cron, from_systemd])
def test_a_timer_keeps_the_code_and_repeats_nothing(lab, clone, command):
    def night():
        return subprocess.run(
            command(), shell=True, cwd=Path.home(), capture_output=True
        ).returncode

    assert night() == 2 and not pushed(lab)
    lab.sh("supervisor trust --yes", clone)
    assert (night(), night()) == (1, 1)
    assert pushed(lab) == ["good"] and (lab.folder / "runs").read_text() == "\n"


def test_the_workflow_keeps_the_code_and_a_new_runner_repeats_nothing(lab, clone):
    # The first installs from the network.
    _, *scripts = re.findall(r"^ {8}run: \|\n((?: {10}.*\n)+)", block("yaml workflow"), re.M)
    for runner in (lab.folder / "monday", lab.folder / "tuesday"):
        lab.sh(f"git clone -q {github.URL} {runner}")
        env = {**os.environ, "XDG_DATA_HOME": f"{runner}.data"}
        codes = [
            subprocess.run(["bash", "-ec", script], cwd=runner, env=env).returncode
            for script in map(textwrap.dedent, scripts)
        ]
        assert codes == [1, 0, 0] and pushed(lab) == ["good"]
        assert all("bad" in (runner / name).read_text() for name in ("junit.xml", "report.html"))
    assert (lab.folder / "runs").read_text() == "\n"
