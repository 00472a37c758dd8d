#!/usr/bin/env bash
# Installs yolo-deploy, and CMake for build.sh, in the Python that Triton runs.
set -euo pipefail
script=$(realpath -- "$0")
cd "${script%/*}"

# Triton's Python back end is compiled for the NumPy that it came with, so that version is kept.
numpy=$(python3 -c 'import numpy; print(numpy.__version__)')
# The extra is a separate argument, because pip does not see one after a path with a newline.
python3 -m pip install ./@WHEEL@ "yolo-deploy[cpu]" "numpy==$numpy" cmake
# pip keeps a copy that has the same version number, though its code may differ.
python3 -m pip install --force-reinstall --no-deps ./@WHEEL@
