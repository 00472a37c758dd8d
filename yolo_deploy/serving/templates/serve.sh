#!/usr/bin/env bash
# Starts Triton on the engine (gpu) or on the ONNX file (cpu).
set -euo pipefail
script=$(realpath -- "$0")
cd "${script%/*}"

fail() { echo "error: $1" >&2; exit 1; }

case "${1:-}" in
    cpu) ;;
    gpu) [ -f gpu/@ENGINE@/1/model.plan ] || fail "there is no engine yet. Run ./build.sh." ;;
    *) fail "name a repository: ./serve.sh gpu|cpu [tritonserver's options]" ;;
esac
hash tritonserver 2>/dev/null || fail "tritonserver is not on the PATH. Run this in its container."

# The path is relative, because before 25.08 the Python back end hands it to a shell unquoted.
options=(--model-repository="$1" --disable-auto-complete-config)
if [ "$1" = gpu ] && [ -d plugins ]; then
    options+=(--backend-config=tensorrt,plugins=./@PLUGIN_LIBRARY@)
fi
exec tritonserver "${options[@]}" "${@:2}"
