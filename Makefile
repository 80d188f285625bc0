PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test docs zoo test-all test-lowest engines outside bench

# Each demo gets a folder of its own, so that none overwrites another.
demo: $(VENV)/installed
	$(BIN)/masa run simple_spread --shield --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy --num-workers auto
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet

# tests/manual builds the same site, so `make test` covers it.
docs: $(VENV)/installed-dev
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/index.html"

# Every engine that can be installed, in an environment of its own because MetaDrive writes over mpe2's pygame. It needs
# Python 3.11 and some system packages, which the football build names before it starts.
test-all:
	$(MAKE) VENV=.venv-all engines test

# Each dependency at the lower bound that pyproject.toml gives it. PyPI's torch for Linux brings several GB of CUDA,
# which LOWEST avoids if it names an environment that already has that version. TESTS narrows what is run.
LOWEST ?= .venv-lowest
test-lowest:
	test -x $(LOWEST)/bin/python || $(PYTHON) -m venv $(LOWEST)
	$(PYTHON) tests/lowest.py > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/python -m pip install --quiet --requirement $(LOWEST)/lowest.txt
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels PYTHONPATH=$(CURDIR) $(LOWEST)/bin/python -m pytest --quiet \
		$(or $(TESTS),--ignore tests/manual --ignore tests/test_notebooks.py --ignore tests/test_imports.py)

engines: $(VENV)/installed-dev
	$(BIN)/python -m masa.envs.football.build
	$(INSTALL) --editable '.[metadrive,sumo]'

# Other libraries' environments and models, each against that library's own evaluation. They are large, and BenchMARL
# holds TorchRL back, so they get an environment of their own.
outside:
	$(MAKE) VENV=.venv-outside .venv-outside/installed-dev
	.venv-outside/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[benchmarl,highway,lbforaging,rware,vmas]' onnxscript
	for example in examples/outside/*.py; do .venv-outside/bin/python $$example || exit 1; done
	.venv-outside/bin/pytest --quiet tests/policies/test_torchrl.py tests/adapters/test_torchrl.py tests/adapters/test_tuples.py tests/adapters/test_vmas.py

# Trains the zoo's teams again, and replaces those in the package.
zoo: $(VENV)/installed
	$(BIN)/python benchmarks/zoo.py runs/zoo

# `make bench ROWS="mappo qmix"` times only those rows, and no whole audits.
# The peers' environments, several GB, go in the folder PEERS.
PEERS ?= .peers
bench: $(VENV)/installed-dev $(patsubst benchmarks/peers/%.txt,$(PEERS)/%/installed,$(wildcard benchmarks/peers/*.txt))
	$(BIN)/python benchmarks/speed.py --peers $(PEERS) $(ROWS)
	$(if $(ROWS),,$(BIN)/python benchmarks/audits.py)

# The mark is a copy of the requirements, so a fresh checkout of the same ones installs nothing.
$(PEERS)/%/installed: benchmarks/peers/%.txt
	cmp -s $< $@ || { $(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet --requirement $<; }
	cp $< $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) torch
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable '.[dev,mujoco]'
	touch $@
