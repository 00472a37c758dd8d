#!/usr/bin/env bash
# Builds the engine, and the libraries that it needs. Run it with the TensorRT and on the kind of
# GPU that will serve. Arguments go to trtexec.
set -euo pipefail
script=$(realpath -- "$0")
cd "${script%/*}"

: "${TENSORRT_ROOT:=/usr}" "${CUDA_HOME:=/usr/local/cuda}" "${CXX:=g++}"
: "${DEEPSTREAM_ROOT:=/opt/nvidia/deepstream/deepstream}"
PATH="$TENSORRT_ROOT/bin:$TENSORRT_ROOT/src/tensorrt/bin:$PATH:$CUDA_HOME/bin"

fail() { echo "error: $1" >&2; exit 1; }
need() { hash "$1" 2>/dev/null || fail "$1 is not on the PATH. $2"; }

need trtexec "Run this in the container that will serve, or set TENSORRT_ROOT."
# Only a DeepStream package has parser.cpp.
if [ -f parser.cpp ]; then
    header=$DEEPSTREAM_ROOT/sources/includes/nvdsinfer.h
    [ -f "$header" ] || fail "$DEEPSTREAM_ROOT lacks DeepStream's headers. Set DEEPSTREAM_ROOT."
    if grep -q rotation_angle parser.cpp && ! grep -q rotation_angle "$header"; then
        fail "rotated boxes need DeepStream 9.0 or later, and $DEEPSTREAM_ROOT is older."
    fi
fi
mkdir -p lib
options=() libraries=() scratch=$(mktemp -d)
trap 'rm -rf "$scratch" engine.partial' EXIT

if [ -d plugins ]; then
    need cmake "Install it, or make the package without plugins."
    # The build runs on a copy, because CMake and nvcc fail on a path with a quote or a backslash.
    cp -r plugins "$scratch/plugins"
    root=$(realpath -- "$TENSORRT_ROOT")
    (
        cd "$scratch"
        cmake -S plugins -B build -DTENSORRT_ROOT="$root"
        cmake --build build --parallel --target yolo_deploy_plugins
    )
    # install makes a new file, so a running server keeps the one that it has loaded.
    install "$scratch/build/libyolo_deploy_plugins.so" @PLUGIN_LIBRARY@
    options=(--dynamicPlugins=./@PLUGIN_LIBRARY@)
    # DeepStream opens only the parser's library, so it is linked to the plugins, which then load.
    libraries=(-L lib -Wl,--no-as-needed -lyolo_deploy_plugins -Wl,-rpath,'$ORIGIN')
fi

if [ -f parser.cpp ]; then
    need "$CXX" "Install it, or set CXX."
    "$CXX" -std=c++17 -O2 -shared -fPIC parser.cpp -o "$scratch/parser.so" \
        -isystem "$DEEPSTREAM_ROOT/sources/includes" -isystem "$CUDA_HOME/include" \
        -I "$TENSORRT_ROOT/include" "${libraries[@]}"
    install "$scratch/parser.so" @PARSER_LIBRARY@
fi

# The graph's types set the precision. The engine gets its name only after trtexec has run it.
trtexec --onnx=tensorrt.onnx --saveEngine=engine.partial --stronglyTyped --noTF32 \
    --minShapes=@MIN_SHAPES@ \
    --optShapes=@MAX_SHAPES@ \
    --maxShapes=@MAX_SHAPES@ \
    "${options[@]}" "$@"
# git and object stores drop the engine's folder while it is empty.
mkdir -p "$(dirname @ENGINE@)"
mv engine.partial @ENGINE@
echo "Built @ENGINE@."
