# The system's Python comes first: the test cluster's plain user cannot read one in root's home, and the
# test image has the system's at the same path. Name another with `make test PYTHON=...`.
RECENT := import sys; sys.exit(sys.version_info < (3, 10))
TAKES_MANISKILL := hpcjobs/dispatch/robot_wheels.py
PYTHON ?= $(shell for python in /usr/bin/python3 python3 python3.12 python3.11 python3.10; do \
  { $$python -c 'import ensurepip; $(RECENT)' && $$python $(TAKES_MANISKILL); } 2>/dev/null && echo $$python && exit; \
  done; echo python3)
BIN := .venv/bin
WORKERS ?= 4
SHELL_FILES := .ci/run .ci/install-system $(wildcard containers/*.sh hpcjobs/*/*/*.sh examples/*/*.sh examples/*/*.sbatch)

# The tests start Python thousands of times, and it would compile the same modules each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-basic quick test lint example python
.NOTPARALLEL:

demo: .venv/.robot
	$(BIN)/hpcjobs submit eval-rollout --seeds 0-2 --site local
	$(BIN)/hpcjobs collect eval-rollout

# Needs neither ManiSkill nor torch. Its venv is its own, so that .venv can later be made by another Python.
demo-basic: python
	$(PYTHON) -m venv outputs/demo-basic/.venv
	outputs/demo-basic/.venv/bin/python -m pip install --quiet --editable .
	cd outputs/demo-basic && { test -f hpcjobs.yaml || .venv/bin/hpcjobs init --site local; }
	cd outputs/demo-basic && .venv/bin/hpcjobs submit example --seeds 0-2 && .venv/bin/hpcjobs collect example

quick: .venv/.dev
	$(BIN)/pytest --numprocesses=3 --dist=worksteal --ignore=tests/robot --ignore=tests/cluster \
	  -m 'not (cluster or robot or install or slow)' $(ARGS)

# More workers than cores, because the cluster's tests mostly wait. Each worker starts a Slurm of its own,
# whose user cannot write bytecode here.
test: .venv/.dev
	$(BIN)/python -m compileall -q hpcjobs
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder $(ARGS)

# After a change to templates/, or to anything that goes into the supervisor's zipapp.
example: .venv/.dev
	rm -f examples/eval_h16_rollout/.hpcjobs/*.pyz
	cd examples/eval_h16_rollout && ../../$(BIN)/hpcjobs render eval_h16_rollout --seeds 0-2 -o eval_h16_rollout.sbatch

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy hpcjobs
	$(BIN)/lint-imports
	@command -v shellcheck >/dev/null || { echo "make lint needs shellcheck: apt-get install shellcheck" >&2; exit 2; }
	shellcheck $(SHELL_FILES)

python:
	@$(PYTHON) -c '$(RECENT)' 2>/dev/null || { \
	  echo "hpcjobs needs Python 3.10 or later, and '$(PYTHON)' is missing or older." >&2; \
	  echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3" >&2; exit 2; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
	  echo "'$(PYTHON)' cannot make a venv. On Debian and Ubuntu: apt-get install python3-venv" >&2; exit 2; }

# Each stamp is written last, so that an interrupted step runs again.
.venv/.created:
	@$(MAKE) --no-print-directory python MAKECMDGOALS='$(MAKECMDGOALS)'
	@$(PYTHON) $(TAKES_MANISKILL) || { \
	  echo "To use another Python: make $(MAKECMDGOALS) PYTHON=/path/to/python3" >&2; \
	  echo "To see hpcjobs work without ManiSkill: make demo-basic" >&2; exit 2; }
	$(PYTHON) -m venv --clear .venv
	@touch $@

# torch goes first, or ManiSkill would bring in the newest one, which the tests have not seen.
.venv/.robot: setup.cfg | .venv/.created
	@$(BIN)/python $(TAKES_MANISKILL) || { echo "That is the Python of .venv. Remove .venv, and try again." >&2; exit 2; }
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable '.[robot]'
	@touch $@

# The tests use only the packer of openpi-client, which would otherwise take numpy back to version 1.
.venv/.dev: .venv/.robot
	$(BIN)/python -m pip install --quiet --editable '.[robot,dev]'
	$(BIN)/python -m pip install --quiet --no-deps openpi-client
	@touch $@
