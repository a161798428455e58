"""What other installations bring, as far as this one can pretend to be them."""

import runpy
import sys

import numpy as np
import pytest
from mpi4py import MPI

import hpcspec
from hpcspec.linalg.petsc import load_petsc
from hpcspec.parallel.exchange import reduced
from tests.helpers import ROOT


@pytest.mark.mpi
@pytest.mark.parametrize("scalar", [np.complex128, np.float32])
def test_a_petsc_of_another_scalar_type_is_refused(comm, monkeypatch, scalar):
    monkeypatch.setattr(load_petsc(comm)[0], "ScalarType", scalar)
    X = hpcspec.local_rows(np.random.default_rng(0).random((600, 2)))
    with pytest.raises(hpcspec.InputError, match=f"computes in {np.dtype(scalar)}.*real, double"):
        hpcspec.LaplacianEigenmap(2).fit(X)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", [np.int32, np.int64, np.float32, np.float64])
def test_arrays_that_spell_out_their_byte_order_can_be_sent(comm, kind):
    as_from_h5py = np.dtype(kind).newbyteorder(sys.byteorder)
    assert reduced(comm, np.ones(3, as_from_h5py), MPI.SUM).tolist() == [comm.size] * 3


@pytest.mark.parametrize("version", ["1.24.2", "2.3.0"])
def test_pip_is_asked_for_nothing_that_would_replace_a_sites_packages(monkeypatch, version):
    monkeypatch.setattr(np, "__version__", version)
    lines = runpy.run_path(ROOT / "tools/site_requirements.py")["requirements"](["plot"])
    names = {line.partition(">=")[0] for line in lines}
    assert {f"numpy=={version}", "scipy", "numba", "matplotlib"} <= names
    assert not names & {"mpi4py", "h5py", "petsc4py", "slepc4py", "pytest"}
    assert ("pyarrow<26" in names) == (version == "1.24.2")
