PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
READY := .venv/.ready
SIMULATED := PYTHON=$(BIN)/python tests/simulated-gpu -m pytest -n 2 --dist worksteal

.PHONY: demo test test-long fuzz lint cpp cpp-sanitized oldest triton gpu-check gpu-kit bench-peers bench-interfaces \
	bench-tasks bench-scaling bench-training check-ultralytics sample

demo: $(READY)
	$(BIN)/yolo-deploy demo

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "not long"
	$(SIMULATED) -m "gpu and not hardware and not long" --cov

test-long: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m long
	$(SIMULATED) -m "gpu and not hardware and long"

fuzz: $(READY)
	FUZZ_EXAMPLES=10000 $(BIN)/pytest -n 2 tests/io/test_fuzzed_files.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

CPP_SDK := $(CURDIR)/build/cpp-sdk
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CONFIGURE = cmake -S cpp "-DCMAKE_PREFIX_PATH=$(CPP_SDK)" -DYOLO_DEPLOY_TESTS=ON $(CMAKE_FLAGS)

# SDKs that are already here are used. Otherwise conda-forge's go into build/, if they can.
cpp:
	@if ! $(CONFIGURE) -B build/cpp -DYOLO_DEPLOY_REQUIRE_CLI=ON >/dev/null 2>&1 \
		&& [ ! -d "$(CPP_SDK)" ] && command -v micromamba >/dev/null; then \
		echo "Installing ONNX Runtime, OpenCV and nlohmann_json in $(CPP_SDK)"; \
		rm -f build/cpp/CMakeCache.txt; \
		micromamba create --yes --quiet --prefix "$(CPP_SDK)" --channel conda-forge \
			"onnxruntime-cpp=*=*cpu" "libopencv=4.*=headless*" nlohmann_json \
			|| { rm -rf "$(CPP_SDK)"; exit 1; }; fi
	$(CONFIGURE) -B build/cpp -DYOLO_DEPLOY_REQUIRE_CLI=OFF
	@MAKEFLAGS=-s cmake --build build/cpp --parallel $(JOBS)
	@test -x build/cpp/yolo-detect || { echo "yolo-detect needs OpenCV: see docs/cpp.md"; exit 1; }
	ln -sf cpp/yolo-detect build/yolo-detect

# With no optimisation, which compiles fastest and hides no access.
cpp-sanitized: cpp
	$(CONFIGURE) -B build/cpp-sanitized -DYOLO_DEPLOY_SANITIZE=ON -DCMAKE_BUILD_TYPE=None
	@MAKEFLAGS=-s cmake --build build/cpp-sanitized --parallel $(JOBS)

# The oldest Python that we support. Give the path of your own to do without micromamba.
OLD_PYTHON ?= build/python3.10/bin/python

build/python3.10/bin/python:
	micromamba create --yes --quiet --prefix "$(CURDIR)/build/python3.10" --channel conda-forge python=3.10

oldest: build/oldest/.ready

# The oldest ONNX Runtime that must give Detector's boxes from our files.
build/oldest/.ready: | $(OLD_PYTHON)
	$(OLD_PYTHON) -m venv --clear build/oldest
	build/oldest/bin/pip install --quiet "onnxruntime==1.20.*"
	touch $@

triton: build/triton/.ready

# PyTriton's wheel has a real Triton server. It needs NumPy 1 and an older Python, so it has an
# environment of its own.
build/triton/.ready: pyproject.toml | $(OLD_PYTHON)
	$(OLD_PYTHON) -m venv --clear build/triton
	build/triton/bin/pip install --quiet nvidia-pytriton==0.7.0 --editable ".[cpu]"
	touch $@

# With the kit, the machine's own Python is used and no network is needed.
gpu-check: $(if $(wildcard gpu-kit),,$(READY))
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

gpu-kit:
	$(PYTHON) -m benchmarks.gpu_kit $(DATA) $(ARGS)

bench-peers: $(READY) build/opencv4/.ready build/ultralytics/.ready
	rm -rf build/peers
	$(BIN)/python -m benchmarks.peers $(DATA) build/peers --opencv-python build/opencv4/bin/python \
		--ultralytics-python build/ultralytics/bin/python

bench-tasks: $(READY) build/ultralytics/.ready
	$(BIN)/python -m benchmarks.tasks $(DATA) build/tasks --ultralytics-python build/ultralytics/bin/python

bench-interfaces: $(READY) cpp
	rm -rf build/peers
	$(BIN)/python -m benchmarks.interfaces $(DATA) build/peers

bench-scaling: $(READY)
	$(BIN)/python -m benchmarks.scaling

bench-training: $(READY)
	$(BIN)/python -m benchmarks.training fine-tune $(DATA)
	$(BIN)/python -m benchmarks.training qat $(DATA)

sample: $(READY)
	rm -rf build/sample
	$(BIN)/python -m yolo_deploy.sample build/sample/scenes
	$(BIN)/yolo-deploy train yolov4-micro --data build/sample/scenes/data.yaml --recipe sample \
		--epochs 12 -o build/sample/run
	cp build/sample/run/best.pt yolo_deploy/sample/shapes.pt
	$(BIN)/yolo-deploy export yolo_deploy/sample/shapes.pt --fp16 -o yolo_deploy/sample/shapes.onnx

# OpenCV 5 no longer reads Darknet files, so that peer has an environment of its own.
build/opencv4/.ready:
	$(PYTHON) -m venv build/opencv4
	build/opencv4/bin/pip install --quiet "opencv-python-headless<5"
	touch $@

check-ultralytics: build/ultralytics/.ready
	build/ultralytics/bin/python -m benchmarks.ultralytics_check $(DATA)/coco-val/images

# Ultralytics is under the AGPL, so it stays out of the default install.
build/ultralytics/.ready: pyproject.toml
	$(PYTHON) -m venv build/ultralytics
	build/ultralytics/bin/pip install --quiet --editable ".[cpu,export]" ultralytics onnxslim
	touch $@
