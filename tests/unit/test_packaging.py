"""The wheel, outside the checkout."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import agent

CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_holds_a_working_command(tmp_path):
    def run(*command, **options):
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=CHECKOUT)
    (wheel,) = tmp_path.glob("*.whl")
    target = tmp_path / "installed"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", target, wheel)
    # -S keeps the editable install of the checkout out of sight.
    python = (sys.executable, "-S")
    path = os.pathsep.join((str(target), sysconfig.get_path("purelib")))
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": path}}
    check = (target / "bin/pumice", "config", "check", "-")
    assert "evictingConfig" in run(*python, *check, input='{"globalConfig": {}}', **outside)
    where = run(*python, "-c", "import agent.daemon as d; print(d.__file__)", **outside)
    assert where.startswith(str(target))
    assert not (target / "lab").exists()


def test_the_agents_label_and_annotation_names_stand_in_one_module():
    package = Path(agent.__file__).parent
    name = re.compile(r'"(volcano\.sh|pumice\.io|kubernetes\.io)/')
    found = [path for path in package.rglob("*.py") if name.search(path.read_text())]
    assert found == [package / "model/names.py"]
