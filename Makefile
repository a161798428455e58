# For MPICH, in .env-mpich/: make test MPI=mpich
# For a site's own stack: make test PYTHON=python3 MPIEXEC=mpirun
MPI = openmpi
ENV_DIR = $(patsubst %-openmpi,%,.env-$(MPI))
PYTHON = $(CURDIR)/$(ENV_DIR)/bin/python
MPIEXEC = "$(CURDIR)/$(ENV_DIR)/bin/mpirun"
ENV = $(if $(filter file,$(origin PYTHON)),$(ENV_DIR)/.ready)
LOCAL = MPIEXEC='$(MPIEXEC)' tools/local-mpi.sh
RANKS = 2 3 4
TESTS =
PYTEST = -m pytest --with-mpi -q --color=no

.PHONY: env demo test test-cluster lint bench

env: $(ENV_DIR)/.ready

# Without compileall, a Python that may not write bytecode compiles its imports at every start.
$(ENV_DIR)/.ready: environment.yml setup.cfg
	python3 -m venv .boot
	.boot/bin/python -m pip install --quiet py-rattler==0.30.0 pyyaml
	.boot/bin/python tools/bootstrap.py environment.yml $(ENV_DIR) $(MPI)
	$(ENV_DIR)/bin/python -m pip install --quiet --root-user-action=ignore --no-deps --no-build-isolation -e .
	-$(ENV_DIR)/bin/python -m compileall -qq -j0 hpcspec $(ENV_DIR)/lib/python3.??/site-packages
	tools/local-mpi.sh $(ENV_DIR)/bin/python tools/compile_kernels.py
	touch $@

demo: $(ENV)
	$(LOCAL) $(MPIEXEC) -n 2 "$(PYTHON)" examples/demo.py demo.png

test test-cluster: export PYTHONDONTWRITEBYTECODE =

test: $(ENV)
	$(LOCAL) "$(PYTHON)" $(PYTEST) $(TESTS)
	for ranks in $(RANKS); do \
		HPCSPEC_TEST_RANKS=$$ranks $(LOCAL) $(MPIEXEC) -n $$ranks \
			tools/first-rank-speaks.sh "$(PYTHON)" $(PYTEST) -m mpi $(TESTS) || exit 1; \
	done

# Needs root and SLURM's packages; see docs/hpc.md. Between hosts, MPI has to use TCP.
test-cluster: $(ENV)
	tools/private-slurm.sh 1 env $(LOCAL) "$(PYTHON)" $(PYTEST) tests/slurm/test_one_host.py
	tools/private-slurm.sh 2 env $(LOCAL) env OMPI_MCA_btl=^ofi,uct,openib,usnic,smcuda \
		"$(PYTHON)" $(PYTEST) tests/slurm/test_two_hosts.py

lint: $(ENV)
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m mypy

.bench/.ready: benchmarks/requirements.txt | $(ENV)
	"$(PYTHON)" -m venv .bench
	.bench/bin/python -m pip install --quiet -r $<
	.bench/bin/python -m pip install --quiet --no-deps mvlearn lifelines  # They pin old releases.
	touch $@

# Options go in BENCH; see `make bench BENCH=--help`.
bench: $(ENV) .bench/.ready
	$(LOCAL) "$(PYTHON)" benchmarks/run.py --peer-python .bench/bin/python $(BENCH)
