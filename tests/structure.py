"""The rules of the source tree, which docs/internals/architecture.md explains."""

import re
import sys
import unittest
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src/hone"
CODE = {".cpp", ".hpp", ".cu", ".cuh", ".py"}

# A file includes only its own layer and those before it. The longest prefix counts.
LAYERS = [
    "plugin.hpp",
    "base/",
    "graph/",
    "passes/",
    "data/",
    "runtime/",
    "metrics/",
    "timing/",
    "workflows/job.hpp",
    "verify/",
    "precision/",
    "report/",
    "workflows/",
]
# Each of these may include the layers up to the one named, and none of the others here.
LEAVES = {
    "backends/gpu/": "runtime/",
    "backends/ort/": "runtime/",
    "backends/tensorrt/": "runtime/",
    "backends/cuda/": "precision/",
    "cli/": "workflows/",
    "python/": "workflows/",
    "provider/": "workflows/",
}
SHARED_BY_LEAVES = {f"backends/gpu/{name}.hpp" for name in ("check", "cuda12", "driver")} | {
    "backends/ort/custom_ops.hpp"
}
# The parts of the cuda back end that need CUDA. Its compiler includes none of them.
NEEDS_CUDA = tuple(f"backends/cuda/{x}" for x in ("libraries/", "tune/", "exec/", "backend.cpp"))


def sources():
    for path in sorted(SOURCE.rglob("*")):
        if path.suffix in CODE:
            yield path.relative_to(SOURCE).as_posix(), path.read_text()


def layer_of(name):
    return max((x for x in [*LAYERS, *LEAVES] if name.startswith(x)), key=len)


def may_include(name, header):
    own, other = layer_of(name), layer_of(header)
    if header.startswith(NEEDS_CUDA):
        return name.startswith(NEEDS_CUDA)
    if other in LEAVES:
        return own == other or (own in LEAVES and header in SHARED_BY_LEAVES)
    return LAYERS.index(other) <= LAYERS.index(LEAVES.get(own, own))


def places_of(pattern, unless):
    return [name for name, text in sources() if re.search(pattern, text) and not unless(name)]


class Structure(unittest.TestCase):
    def test_a_layer_includes_only_those_below_it(self):
        self.assertFalse(may_include("graph/edit.cpp", "runtime/engine.hpp"))
        self.assertFalse(may_include("backends/cuda/ir/array.cpp", "backends/cuda/exec/plan.hpp"))
        faults = [
            f"{name} includes {header}"
            for name, text in sources()
            for header in re.findall(r'#include "hone/([^"]+)"', text)
            if not may_include(name, header)
        ]
        self.assertEqual(faults, [])

    def test_vendors_headers_stay_in_their_folders(self):
        for header, homes in [
            ("cuda|cublas|cudnn|nvrtc|nvtx", (*NEEDS_CUDA, "backends/gpu/", "backends/tensorrt/")),
            ("Nv", ("backends/tensorrt/",)),
            ("onnxruntime", ("backends/ort/", "provider/")),
            ("onnx/|google/protobuf", ("graph/",)),
            ("CLI/", ("cli/",)),
        ]:
            found = places_of(f"#include <({header})", lambda x, homes=homes: x.startswith(homes))
            self.assertEqual(found, [])

    def test_no_folder_has_more_than_25_units(self):
        units = defaultdict(set)
        for top in "src", "tests", "benchmarks", "examples":
            for path in (ROOT / top).rglob("*"):
                if path.suffix in CODE:
                    units[path.parent].add(path.stem)
        self.assertEqual([folder for folder, stems in units.items() if len(stems) > 25], [])

    def test_only_the_command_line_spells_a_flag(self):
        def is_exempt(name):
            # The last two call NVRTC and tegrastats, which have flags of their own.
            return name.startswith("cli/") or name.endswith(("/nvrtc.cpp", "/jetson.cpp"))

        self.assertEqual(places_of(r'(//|").*(?<![-\w])--[a-z]', is_exempt), [])

    def test_each_option_that_a_message_names_is_in_the_table(self):
        table = "".join(text for name, text in sources() if name.startswith("workflows/options/"))
        rows = set(re.findall(r'\w\(\s*"(\w+)",', table))
        named = {x for _, text in sources() for x in re.findall(r'"(\w+)"_option', text)}
        self.assertIn("data", named)
        self.assertEqual(named - rows, set())

    def test_only_the_edge_touches_the_json_of_a_report(self):
        def is_edge(name):
            return name.startswith(("report/", "workflows/reports/"))

        self.assertEqual(places_of(r"(\.|->)sections\b|\breport\[|_json_pointer", is_edge), [])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
