PYTHON ?= python3
BIN := .venv/bin
# The harness alone, as `make study` needs it, and then with its extras and the development tools.
CORE := .venv/.core
INSTALLED := .venv/.installed
PEERS := .venv/peers
MLSERVER := .venv/mlserver/bin/mlserver
# From conda-forge. Without micromamba it is left out, and the test against it skips.
LLAMA := $(if $(shell command -v micromamba),.venv/llama/bin/llama-server)

.PHONY: install study test integration lint docs guide benchmark

install: $(INSTALLED)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; sys.exit(None if (3, 11) <= v <= (3, 13) else \
	"Error: $(PYTHON) is Python %d.%d, and the harness needs 3.11, 3.12 or 3.13. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)" % v)'
	$(PYTHON) -m venv .venv

$(CORE): requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --constraint requirements.lock --editable .
	touch $@

$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@ $(CORE)

# The sweep prints its own verdict. The report names its models, attacks and protocol, so that other runs in the store
# do not change it.
study: $(CORE)
	$(BIN)/harness evaluate experiment=first_run
	@$(BIN)/harness aggregate 'models=[*-lenet5-mnist_5k-s[012],*-lenet5-mnist_5k-s[012]-pgd_fast]' \
		'where.framework=[torch,tensorflow]' \
		'attacks=[strongest@0.2,fgsm@0.2,single_pixel:positions=50,boundary:steps=150@4]' \
		protocol.samples=200 protocol.repeats=1 protocol.seed=0 'by=[recipe,framework]' out=report.html >/dev/null
	@echo
	@echo "Next, see the images that fool only one of two models, and browse every run:"
	@echo "  $(BIN)/harness diff baseline=torch-lenet5-mnist_5k-s0 candidate=torch-lenet5-mnist_5k-s0-pgd_fast \\"
	@echo "    attacks=strongest@0.2 out=diff.html"
	@echo "  $(BIN)/harness ui"

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not integration"

# In an environment of its own, since its requirements clash with ours.
$(MLSERVER): tests/mlserver.lock | $(BIN)/pip
	$(BIN)/python -m venv .venv/mlserver
	.venv/mlserver/bin/pip install --quiet --no-deps --requirement $<
	touch $@

.venv/llama/bin/llama-server: | $(BIN)/pip
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/llama" --override-channels --channel conda-forge \
		'llama.cpp=*=cpu*'

integration: $(INSTALLED) $(MLSERVER) $(LLAMA)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m integration

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# The lists of keys and attacks in docs/reference.
docs: $(INSTALLED)
	$(BIN)/python -m tools.lists

# The output and the pictures in docs/guide, from a real run. It needs chromium, and HARNESS_DATA_DIR for two pages.
guide: $(INSTALLED)
	$(BIN)/pytest tests/test_guide.py --rewrite-guide

# Without their dependencies: adv-lib's torchvision would replace the pinned torch.
$(PEERS): $(INSTALLED)
	$(BIN)/pip install --no-deps --upgrade --target $@ adv-lib==0.2.8 adversarial-robustness-toolbox==1.20.1

benchmark: $(PEERS)
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.pgd
	$(BIN)/python -m benchmarks.attacks
	$(BIN)/python -m benchmarks.own_models
	$(BIN)/python -m benchmarks.threads
	$(BIN)/python -m benchmarks.first_result
	$(BIN)/python -m benchmarks.comparison
	$(BIN)/python -m benchmarks.beyond_attacks
	$(BIN)/python -m benchmarks.monitoring
	$(BIN)/python -m benchmarks.goals
	$(BIN)/python -m benchmarks.camera
	$(BIN)/python -m benchmarks.sweeps
