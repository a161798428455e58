import json

import numpy as np
import pytest

import hpcspec
from hpcspec.core.saving import CLASSES
from tests.helpers import launch

COMMAND = """
import gc, sys
from hpcspec.cli import main
assert main() == 0 and gc.isenabled()
print(*sys.modules)
"""
OPTIONS = """
import json, sys, hpcspec
from hpcspec.cli.start_up import claim_process
claim_process()
from hpcspec.core.saving import CLASSES
from hpcspec.core.scikit_learn import clone
models = [clone(getattr(hpcspec, name)()).set_params(random_state=7) for name in CLASSES]
assert "sklearn" not in sys.modules
print(json.dumps([repr(model.options()) for model in models]))
"""
SCRIPT = """
import hpcspec
from hpcspec.cli import main
main(["generate", "blobs", "--samples", "50", "-o", "blobs.h5"])
from sklearn.base import BaseEstimator
assert isinstance(hpcspec.PCA(), BaseEstimator)
"""
NEVER = {"sklearn", "pandas", "scipy.stats", "matplotlib"}


def output_of(*arguments, **options):
    job = launch(None, "-c", *arguments, **options)
    assert job.returncode == 0, job.stderr
    return job.stdout


@pytest.fixture(scope="module")
def unavoidable():
    """Older versions of SciPy load several subpackages at once."""
    return set(output_of("import sys, scipy.sparse; print(*sys.modules)").split())


@pytest.mark.parametrize(
    ("line", "needless"),
    [
        ("cluster edges.csv --graph -k 2 -o out.csv", "h5py pyarrow.compute scipy.special"),
        ("embed X.npy --method pca -o out.h5", "pyarrow scipy.special scipy.sparse.linalg"),
        ("collab init X.npy --target novelty -o study.key", "numba pyarrow"),
        ("info X.npy", "numba h5py pyarrow scipy.linalg"),
    ],
)
def test_a_command_imports_only_what_it_uses(tmp_path, unavoidable, line, needless):
    np.save(tmp_path / "X.npy", np.random.default_rng(0).random((40, 3)))
    (tmp_path / "edges.csv").write_text("".join(f"{i},{(i + 1) % 40}\n" for i in range(40)))
    loaded = set(output_of(COMMAND, *line.split(), cwd=tmp_path).splitlines()[-1].split())
    assert "numpy" in loaded
    assert not (loaded - unavoidable) & {*NEVER, *needless.split()}


def test_a_commands_estimators_have_the_same_options_without_scikit_learn():
    expected = [repr(getattr(hpcspec, name)(random_state=7).options()) for name in CLASSES]
    assert json.loads(output_of(OPTIONS)) == expected


def test_a_script_that_runs_a_command_keeps_scikit_learns_estimators(tmp_path):
    output_of(SCRIPT, cwd=tmp_path)


def test_numba_leaves_no_colour_code_whichever_module_imports_it():
    script = "import hpcspec, numba; print(ascii(str(numba.TypingError('plain'))))"
    unset = {"NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING": None}
    assert output_of(script, environment=unset) == "'plain'\n"
