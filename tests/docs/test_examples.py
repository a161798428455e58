"""Runs the manual's commands and snippets on one rank, each page in a folder of its own.

A block is `python`, `sh` (the default), or `text`, which is only shown.
"""

import math
import re
import runpy
import shlex
import shutil
import signal
import sys
from contextlib import chdir, contextmanager

import pytest

from hpcspec.cli import main
from hpcspec.cli.parser import parse
from hpcspec.linalg.petsc import load_petsc
from tests.docs.material import variables, write_files
from tests.docs.pages import PAGES, blocks_of
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::hpcspec.DataWarning")

# Installation, and what needs a scheduler: tests/slurm submits those scripts.
NOT_RUN = ("pip ", "apt-get ", "python3 -m venv ", "source ", "export ", "jobs/submit ")
LAUNCHER = re.compile(r"(?:mpirun -n (\d+)|srun(?: --\S+)*) +")
PETSC_OPTIONS = re.compile(r'PETSC_OPTIONS="(.*?)" +')
MOST_SAMPLES = 2000


@pytest.fixture(scope="module")
def material(tmp_path_factory):
    folder = tmp_path_factory.mktemp("material")
    with chdir(folder):
        write_files()
    return folder


@pytest.fixture
def in_a_copy(material, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(material, tmp_path / "page"))
    handler = signal.getsignal(signal.SIGUSR1)
    yield
    signal.signal(signal.SIGUSR1, handler)


@contextmanager
def given_to_petsc(comm, options):
    """PETSc reads its options only when it starts, which in this process is long past."""
    database = load_petsc(comm)[0].Options()
    before = set(database.getAll())
    database.insertString(options)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PETSC_OPTIONS", "")
            yield
    finally:
        for name in set(database.getAll()) - before:
            database.delValue(name)


def cut_to_size(words, ranks):
    """The same command for one rank and a moment's work."""
    for place, (flag, value) in enumerate(zip(words, words[1:], strict=False), start=1):
        if flag == "--grid":
            assert math.prod(map(int, value.split("x"))) == ranks
            words[place] = "1x1x1"
        elif flag == "--samples":
            words[place] = str(min(int(float(value)), MOST_SAMPLES))
    return words


def without(prefix, line):
    """What the prefix's pattern has captured, if anything, and the rest of the line."""
    found = prefix.match(line)
    return (found[1], line[found.end() :]) if found else (None, line)


def run_line(comm, line):
    options, line = without(PETSC_OPTIONS, line)
    ranks, line = without(LAUNCHER, line)
    program, *words = cut_to_size(shlex.split(line, comments=True), int(ranks or 1))
    if program == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "python":
        assert (ROOT / words[0]).is_file()  # The examples are run below.
    elif words[0] == "doctor":
        parse(words)  # It starts jobs of its own, which tests/cli/test_doctor.py waits for.
    else:
        assert program == "hpcspec", f"cannot run: {line}"
        own = getattr(parse(words), "petsc_options", {})
        listed = [f"{name} {value or ''}" for name, value in own.items()]
        with given_to_petsc(comm, " ".join([options or "", *listed])):
            assert main(words) == 0, line


# tests/collab/test_commands.py follows the guide to data collaboration.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks_of(page) and not page.name.startswith("collab")],
    ids=lambda page: f"{page.parent.name}/{page.name}" if page.parent != ROOT else page.name,
)
def test_a_page_runs(comm, in_a_copy, page):
    namespace = variables()
    for language, text, offset in blocks_of(page):
        assert language in ("python", "sh", "text")
        if language == "python":
            exec(compile("\n" * offset + text, page, "exec"), namespace)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                if line and not line.startswith(("#", *NOT_RUN)):
                    run_line(comm, line)


# `make demo` runs the demo.
@pytest.mark.parametrize(
    "name", sorted({path.stem for path in ROOT.glob("examples/*.py")} - {"demo"})
)
def test_an_example_runs(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
    assert capsys.readouterr().out
