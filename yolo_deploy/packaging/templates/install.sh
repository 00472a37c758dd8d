#!/usr/bin/env bash
# Installs yolo-deploy, and CMake for build.sh, in the Python that Triton runs.
set -euo pipefail
cd "$(dirname "$0")"

# Triton's Python back end is compiled for the NumPy that it came with, so that one stays.
numpy=$(python3 -c 'import numpy; print(numpy.__version__)')
python3 -m pip install "./@WHEEL@[cpu]" "numpy==$numpy" cmake
