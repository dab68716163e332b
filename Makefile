# Needs only Python and make. Every target creates .venv from uv.lock when it has to.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
READY := .venv/.ready
TORCH := .venv/.torch
# EXTRA=gpu adds TensorFlow's CUDA libraries.
EXTRA ?=
# Up to three times as fast on CPUs without AVX-512, where TensorFlow leaves it off.
export TF_ENABLE_ONEDNN_OPTS ?= 1

.PHONY: book publish html notebooks course marks setup lint test test-slow test-pages train results data bench bench-detector repository clean

book: $(READY) ## Execute the pages that changed and render _build/html
	$(BIN)/python -m scripts.book book

publish: $(READY) ## The same, but every page must run, and the repository needs its address
	$(BIN)/python -m scripts.book publish

html: $(READY) ## Render the committed outputs
	$(BIN)/python -m scripts.book html

notebooks: $(READY) ## Refresh the committed outputs
	$(BIN)/python -m scripts.book notebooks

course: $(READY) ## Students' notebooks and figures for slides, of all chapters or PAGE=defenses
	$(BIN)/python -m scripts.course $(PAGE)

marks: $(READY) ## PAGE=adaptive_attacks HANDINS=folder
	$(UV) sync --frozen --inexact --compile-bytecode --group course
	$(BIN)/python -m scripts.marks "$$PAGE" "$$HANDINS"

setup: $(READY)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# One thread per process: the tests spend much of their time tracing, which cannot use more.
PYTEST := TF_NUM_INTRAOP_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadscope \
	--nbval-lax --nbval-current-env

test: lint $(TORCH)
	$(PYTEST) -m "not slow" tests book

test-slow: $(TORCH)
	$(PYTEST) -m slow tests book

test-pages: $(READY)
	$(BIN)/pytest --nbval-lax --nbval-current-env book

train: $(READY) ## MODEL=mnist/cnn, or MODEL=all
	$(BIN)/python -m scripts.train $(MODEL)

results: $(READY) ## Recompute the stored tables, or TABLE=mnist/vae-evasion alone
	$(BIN)/python -m scripts.results $(TABLE)

data: $(READY) ## Download the full data sets and the ImageNet sample into the folder ADVBOOK_DATA
	$(BIN)/python -m scripts.fetch_data

# As a user would run it, with TensorFlow's own choice of kernels, and on one thread like the peer.
AS_INSTALLED := env -u TF_ENABLE_ONEDNN_OPTS OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 \
	TF_NUM_INTEROP_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/python

bench: $(TORCH) ## Everything, or ATTACK=deepfool alone
	$(UV) sync --frozen --inexact --compile-bytecode --group bench
	$(BIN)/python -m benchmarks.races $(ATTACK)
	$(if $(ATTACK),,$(BIN)/python -m benchmarks.scaling)
	$(if $(ATTACK),,$(BIN)/python -m benchmarks.purifier)
	$(if $(ATTACK),,$(BIN)/python -m benchmarks.visualization)
	.uv/bin/python -m pip --python $(BIN)/python install --quiet --no-deps \
		'pyautoattack==0.2.0' 'adv-lib==0.2.8'
	$(if $(ATTACK),,$(AS_INSTALLED) -m benchmarks.features)
	$(if $(ATTACK),,$(AS_INSTALLED) -m benchmarks.command)
	$(if $(ATTACK),,$(AS_INSTALLED) -m benchmarks.pgd_torch)
	$(if $(ATTACK),,$(AS_INSTALLED) -m benchmarks.fmn)
	$(if $(ATTACK),,$(AS_INSTALLED) -m benchmarks.audit)

# alibi-detect needs an older TensorFlow, so it gets an environment of its own.
bench-detector: $(READY)
	$(UV) venv --quiet --allow-existing --python 3.11 _build/alibi-detect
	$(UV) pip install --quiet --python _build/alibi-detect 'alibi-detect[tensorflow]==0.13.0'
	$(BIN)/python -m benchmarks.detector_epoch _build/alibi-detect/bin/python

repository: $(READY) ## URL=https://github.com/you/advbook
	$(BIN)/python -m scripts.repository "$$URL"

clean:
	rm -rf _build

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet 'uv==0.14.0'

$(READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --inexact --compile-bytecode $(if $(EXTRA),--extra $(EXTRA))
	touch $@

# Only the tests and benchmarks need PyTorch and the other formats. pip installs PyTorch, since pip's
# settings may point to a CPU build. onnx2pytorch would bring torchvision, which fails beside one.
# The tests also mark hand-ins, with the group `course`.
$(TORCH): $(READY)
	.uv/bin/python -m pip --python $(BIN)/python install --quiet 'torch==2.13.0'
	.uv/bin/python -m pip --python $(BIN)/python install --quiet --no-deps 'onnx2pytorch==0.6.0'
	$(UV) sync --frozen --inexact --compile-bytecode --group formats --group course
	touch $@
