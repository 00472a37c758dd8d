PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint gpu-check gpu-data bench-peers check-ultralytics

demo: $(READY)
	$(BIN)/yolo-deploy demo

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# A Python that already has the packages is used as it is, so this needs no network.
gpu-check:
	@if $(PYTHON) -c "import cuda.bindings, cv2, onnxruntime, onnxscript, pytest, torch, typer" \
		2>/dev/null; then $(PYTHON) -m benchmarks.gpu_check; \
	else $(MAKE) $(READY) && $(BIN)/python -m benchmarks.gpu_check; fi

gpu-data:
	$(PYTHON) -m benchmarks.data_subset $(DATA) gpu-data

bench-peers: $(READY) build/opencv4/.ready build/yolov4.weights
	$(BIN)/python -m benchmarks.cpu_peers $(DATA)/cfg/yolov4.cfg build/yolov4.weights \
		$(DATA)/media/dog.jpg --opencv-python build/opencv4/bin/python --boxes 100 \
		--calib $(DATA)/coco-train --max-ap-drop 100
	for model in yolov4-tiny:416 yolo-fastest-1.1-xl:320; do \
		$(BIN)/python -m benchmarks.cpu_peers $(DATA)/models/$${model%:*}.cfg \
		$(DATA)/models/$${model%:*}.weights $(DATA)/media/dog.jpg --size $${model#*:} \
		--opencv-python build/opencv4/bin/python --calib $(DATA)/coco-train || exit; done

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

build/yolov4.weights: | $(READY)
	mkdir -p build
	$(BIN)/python $(DATA)/../tools/seeded_weights.py $(DATA)/cfg/yolov4.cfg $@
