PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow test-aarch64 suites test-ecosystem sweep array-api lint docs benchmark benchmark-growth benchmark-models benchmark-training ptx

demo: $(VENV)/.with-examples
	@test ! "$(IMAGE)" -ef demo.png || { echo "The demo writes demo.png: give IMAGE another name."; exit 2; }
	@$(BIN)/python examples/demo.py
	@$(BIN)/python examples/hologram.py $(if $(IMAGE),"$(IMAGE)")

test: $(VENV)/.with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 $(ARGS)

test-slow: $(VENV)/.with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -m "(broad or slow) and not sweep"

sweep: $(VENV)/.with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -m sweep

# The tests that start a process are left out, since the emulator does not follow into it.
test-aarch64:
	.ci/aarch64 -m "not sweep" tests/lowering/cpu/native/kernels \
		tests/lowering/cpu/native/test_language.py tests/lowering/cpu/native/test_elementwise.py $(ARGS)

# Paddle's suites get an environment of their own. Their downloads and checks of hosts are off.
SUITES = deepxde==1.15.0 paddleclas==2.6.0 paddledet==2.6.0 paddleformers==1.0.0 paddlenlp==3.0.0b4 \
	paddlesci==1.4.0 paddleseg==2.8.0
WITH_SUITES = PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK=True HF_HUB_OFFLINE=1 DDE_BACKEND=paddle \
	.venv-ecosystem/bin/python
suites:
	$(MAKE) VENV=.venv-ecosystem .venv-ecosystem/.with-ecosystem
	.venv-ecosystem/bin/python -m pip install --quiet --no-deps $(SUITES)

test-ecosystem: suites
	$(WITH_SUITES) -m pytest -m ecosystem tests/ecosystem $(ARGS)

# SUITE is a checkout of github.com/data-apis/array-api-tests: see docs/array_api.md.
EXAMPLES ?= 5
NAMESPACE ?= phijax.array_api
array-api: $(VENV)/.with-conformance
	@test -d "$(SUITE)/array-api/src" || { \
		echo "Set SUITE to a checkout of array-api-tests with its array-api submodule."; exit 2; }
	JAX_ENABLE_X64=1 ARRAY_API_TESTS_MODULE=$(NAMESPACE) ARRAY_API_TESTS_VERSION=2025.12 \
		$(BIN)/python -m pytest "$(SUITE)/array_api_tests" -p tests.array_api.plugin -q --tb=no \
		--max-examples $(EXAMPLES) --derandomize --disable-deadline $(ARGS)

# build/readme.py is the README's code, at the README's line numbers. The variable keeps pyright from
# asking the network for a newer release.
lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	mkdir -p build
	awk '/^```/ { code = /python/; $$0 = "" } { print code ? $$0 : "" }' README.md > build/readme.py
	$(BIN)/mypy build/readme.py
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright --warnings --pythonpath $(BIN)/python build/readme.py

docs: $(VENV)/.with-test
	$(BIN)/python -m docs.reference

benchmark: $(VENV)/.with-benchmarks
	$(BIN)/python -m benchmarks.cpu
	$(BIN)/python -m benchmarks.cpu --overheads --rounds 11
	$(BIN)/python -m benchmarks.ways
	$(BIN)/python -m benchmarks.attention
	$(BIN)/python -m benchmarks.optimizers_and_graphs
	$(BIN)/python -m benchmarks.sparse
	$(BIN)/python -m benchmarks.experts

benchmark-growth: $(VENV)/.with-benchmarks
	$(BIN)/python -m benchmarks.growth $(ARGS)

benchmark-training: $(VENV)/.with-benchmarks
	$(BIN)/python -m benchmarks.training_steps $(if $(PHIJAX_MODELS),--models "$(PHIJAX_MODELS)") $(ARGS)
	$(BIN)/python -m benchmarks.data_parallel

# OpenVINO needs only NumPy, and would bring a package for telemetry.
benchmark-models: $(VENV)/.with-model-benchmarks suites
	$(WITH_SUITES) -m benchmarks.models.suites build/suites
	$(BIN)/python -m pip install --quiet --no-deps openvino
	$(BIN)/python -m benchmarks.models --suites build/suites $(if $(PHIJAX_MODELS),--models "$(PHIJAX_MODELS)")
	$(if $(PHIJAX_MODELS),$(BIN)/python -m benchmarks.models.inference --models "$(PHIJAX_MODELS)")
	$(BIN)/python -m benchmarks.narrow_types $(if $(PHIJAX_MODELS),--models "$(PHIJAX_MODELS)")

# It needs Python 3.12, and a JAX that the package excludes for its faults on the CPU. So it has an
# environment of its own, and imports phijax from this folder.
ptx:
	$(MAKE) VENV=.venv-ptx .venv-ptx/bin/python
	.venv-ptx/bin/python -m pip install --quiet jax==0.11.2 jax-cuda13-pjrt==0.11.2 \
		jax-cuda13-plugin==0.11.2
	.venv-ptx/bin/python -m benchmarks.gpu.ptx

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
