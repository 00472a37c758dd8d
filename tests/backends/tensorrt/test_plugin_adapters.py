"""The C++ plugins have the same names, fields and kernel parameters as the Python plugins.

The C++ side of all three is in plugins/settings.h, which compiles without TensorRT's headers.
"""

import ctypes
import subprocess
from dataclasses import asdict, fields, replace
from types import SimpleNamespace

import pytest

from tests.support.heads import HEAD_KINDS, make_spec
from tests.support.simulation import compile_cpp
from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.kernels import DecodeSettings, NmsSettings
from yolo_deploy.backends.tensorrt import plugins
from yolo_deploy.backends.tensorrt.fields import to_fields

# Given a count and values for each field, this program prints the kernel's parameters. Given no
# input, it prints the plugin's name and the names and types of its fields.
PROGRAM = r"""
#include <iostream>
#include "settings.h"
using namespace yolo_deploy;

template <class Settings>
void answer() {
    Settings settings;
    if (std::cin.peek() == EOF) {
        std::cout << Settings::kName << '/' << kPluginVersion << '/' << kPluginNamespace << '\n';
        settings.for_each_field([](const char* name, auto& values) {
            const bool is_float = std::is_same_v<decltype(values), std::vector<float>&>;
            std::cout << name << (is_float ? " list[float]\n" : " list[int]\n");
        });
        return;
    }
    settings.for_each_field([](const char*, auto& values) {
        std::size_t count = 0;
        std::cin >> count;
        values.resize(count);
        for (auto& value : values) std::cin >> value;
    });
    const auto parameters = settings.parameters();
    std::cout.write(reinterpret_cast<const char*>(&parameters), sizeof parameters);
}

int main(int, char** words) try {
    const std::string question = words[1];
    if (question == "DecodeSettings") answer<DecodeSettings>();
    if (question == "NmsSettings") answer<NmsSettings>();
    if (question == "workspace") std::cout << decode_workspace_bytes(7);
} catch (const std::invalid_argument& error) {
    std::cout << error.what();
}
"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    (source := folder / "ask.cpp").write_text(PROGRAM)
    compile_cpp(source, "-o", folder / "ask")

    def ask(question):
        lists = []
        if not isinstance(question, str):
            lists, question = asdict(question).values(), type(question).__name__
        text = " ".join(str(number) for values in lists for number in (len(values), *values))
        command = [folder / "ask", question]
        return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout

    return ask


def contents(value):
    """Return a structure's fields as plain values, without the padding, which can hold anything."""
    if isinstance(value, ctypes.Structure):
        return {name: contents(getattr(value, name)) for name, _ in value._fields_}
    return [*map(contents, value)] if isinstance(value, ctypes.Array) else value


@pytest.mark.parametrize(
    "name, settings", [(plugins.DECODE, DecodeSettings), (plugins.NMS, NmsSettings)]
)
def test_both_have_the_same_name_version_and_fields(ask, name, settings):
    expected = [f"{name}/{plugins.VERSION}/", *(f"{f.name} {f.type}" for f in fields(settings))]
    assert ask(settings.__name__).decode().splitlines() == expected


@pytest.mark.parametrize(
    "name, settings", [(plugins.DECODE, DecodeSettings), (plugins.NMS, NmsSettings)]
)
@pytest.mark.parametrize("indices, outputs", [(None, 4), (False, 4), (True, 5)])
def test_the_indices_field_adds_a_fifth_output(tensorrt, name, settings, indices, outputs):
    """Engines of format 1 have no such field, and must keep their inputs, outputs and workspace."""
    trt = tensorrt.api
    _, made = to_fields(trt, settings, asdict(settings.of(make_spec(), bool(indices))))
    lacking = ("indices", "rotated") if indices is None else ()
    stored = [field for field in made if field.name not in lacking]
    creator = plugins.register_plugins_with(tensorrt)[name]
    plugin = creator.create_plugin(
        name, trt.PluginFieldCollection(stored), trt.TensorRTPhase.RUNTIME
    )
    types = [trt.int32, trt.float32, trt.float32, trt.int32, trt.int32][:outputs]
    assert (plugin.num_outputs, plugin.get_output_data_types([])) == (outputs, types)
    if name == plugins.NMS:
        assert plugin.get_workspace_size([SimpleNamespace(max=[3, 4096, 4])] * 2, []) == 0
        assert plugin.input_types(outputs + 2) == [[t] for t in (*types, trt.float32, trt.float32)]
    else:
        assert plugin.get_workspace_size([SimpleNamespace(max=[3])], []) == 3 * 524_292


def test_both_have_the_same_workspace_size(ask):
    assert int(ask("workspace")) == kernels.decode_workspace_bytes(7)


@pytest.mark.parametrize("kind", HEAD_KINDS)
def test_the_same_fields_give_the_kernels_the_same_parameters(ask, kind):
    modern = {"bins": 16, "best_class": True} if kind == "distances" else {}
    spec = make_spec(kind, distance_exponent=0.6, max_detections=77, **modern)
    decode, nms, launched = DecodeSettings.of(spec), NmsSettings.of(spec), {}

    def launch(kernel, blocks, threads, parameters):
        launched[kernel] = parameters

    kernels.enqueue_decode(launch, decode, 0, [(0, False)] * len(spec.heads), 0, 0, [0] * 4)
    kernels.enqueue_nms(launch, nms, 0, 0, [0] * 6, [0] * 4)
    for settings, expected in ((decode, launched["yolo_select"]), (nms, [*launched.values()][-1])):
        assert contents(type(expected).from_buffer_copy(ask(settings))) == contents(expected)


@pytest.mark.parametrize(
    "settings, changes, message",
    [
        (DecodeSettings, {"kinds": []}, "kinds has 0 values"),
        (DecodeSettings, {"kinds": [0] * 9}, "kinds has 9 values and needs 8"),
        (DecodeSettings, {"kinds": [0, len(HEAD_KINDS)]}, "kinds cannot be"),
        (DecodeSettings, {"anchor_counts": [17, 1]}, "anchor_counts cannot be 17"),
        (DecodeSettings, {"anchors": [1.0]}, "anchors has 1 values and needs 12"),
        (DecodeSettings, {"grids": [1 << 16] * 4}, "too many scores"),
        (DecodeSettings, {"indices": [2]}, "indices cannot be 2"),
        (DecodeSettings, {"kinds": [7, 8]}, "mixes rotated and upright"),
        (NmsSettings, {"rotated": [2]}, "rotated cannot be 2"),
        (NmsSettings, {"indices": [-1]}, "indices cannot be -1"),
        (NmsSettings, {"max_detections": [65537]}, "max_detections cannot be 65537"),
    ],
)
def test_fields_that_would_overrun_the_kernels_are_refused(ask, settings, changes, message):
    assert message in ask(replace(settings.of(make_spec()), **changes)).decode()
