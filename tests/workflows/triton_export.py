"""Exported repositories, read with Triton's own definition of config.pbtxt."""

import importlib.util
import json
import shutil
import sys
import unittest
from pathlib import Path


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


try:
    import numpy as np
    import onnx
    import onnxruntime
    import tritonclient
    import xxhash
    from google.protobuf import text_format
    from support.cli import TESTS, CliTest
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

# Importing it by name would take gRPC.
triton = load(Path(tritonclient.__path__[0]) / "grpc/model_config_pb2.py")
QUICK = "--backend ort -i 4 -w 0"


class Export(CliTest):
    def export(self, words):
        self.hone(f"export {words} --triton models --name served")
        text = (self.folder / "models/served/config.pbtxt").read_text()
        return text_format.Parse(text, triton.ModelConfig())

    def plan(self, magic, ranges):
        """A plan's header, with the manifest of an engine that takes these ranges of batches."""
        self.hone("build m.onnx --backend ort --dim N=1:2:4 -o ort.engine")
        container = (self.folder / "ort.engine").read_bytes()
        manifest = json.loads(container[48 : 48 + int.from_bytes(container[12:16], "little")])
        plan = magic.ljust(64, b"\0")
        manifest["backend"]["name"] = "tensorrt"
        manifest["engine"] |= {"size": len(plan), "hash": xxhash.xxh3_128_hexdigest(plan)}
        manifest["options"]["profiles"] = [
            {"x": {"min": [low, 2], "opt": [high, 2], "max": [high, 2]}} for low, high in ranges
        ]
        (self.folder / "m.plan").write_bytes(plan)
        (self.folder / "m.plan.json").write_text(json.dumps(manifest))
        return plan

    def test_an_ort_engine_is_served_as_onnx_with_its_profiles_batches(self):
        self.hone("build m.onnx --backend ort --dim N=1:4:16 -o m.engine")
        config = self.export("m.engine --max-queue-delay 50")
        self.assertEqual((config.backend, config.max_batch_size), ("onnxruntime", 16))
        self.assertEqual(config.dynamic_batching.max_queue_delay_microseconds, 50)
        self.assertEqual((config.input[0].data_type, config.input[0].dims), (triton.TYPE_FP32, [2]))
        self.assertEqual(config.instance_group[0].kind, triton.ModelInstanceGroup.KIND_CPU)
        session = onnxruntime.InferenceSession(self.folder / "models/served/1/model.onnx")
        self.assertEqual(session.run(None, {"x": np.float32([[1, 1]])})[0].tolist(), [[4, 6]])

    def test_a_plan_goes_unchanged_to_the_tensorrt_back_end(self):
        for magic in (b"ptrt", b"ftrt"):
            plan = self.plan(magic, [(5, 8), (1, 4), (10, 32)])
            config = self.export("m.plan")
            self.assertEqual((config.backend, config.max_batch_size), ("tensorrt", 8))
            self.assertEqual(config.instance_group[0].profile, ["0", "1", "2"])
            self.assertEqual((self.folder / "models/served/1/model.plan").read_bytes(), plan)

    def test_a_plans_types_are_those_that_tensorrt_has(self):
        self.save("m.onnx", "(int64[N,2] x) => (double[N,2] y) { y = Cast<to=11>(x) }")
        for magic, integers in (b"ptrt", triton.TYPE_INT32), (b"ftrt", triton.TYPE_INT64):
            self.plan(magic, [(1, 4)])
            config = self.export("m.plan")
            types = config.input[0].data_type, config.output[0].data_type
            self.assertEqual(types, (integers, triton.TYPE_FP32))

    def test_no_batching_where_a_single_request_would_not_fit(self):
        for ranges, dims in [([(4, 4)], [4, 2]), ([(2, 8)], [-1, 2])]:
            self.plan(b"ftrt", ranges)
            config = self.export("m.plan")
            self.assertEqual((config.max_batch_size, config.input[0].dims), (0, dims))
            self.assertEqual(config.output[0].dims, dims)
            self.assertFalse(config.HasField("dynamic_batching"))

    def test_no_batching_where_an_output_has_no_row_for_each_sample(self):
        self.save("twice.onnx", "(float[N,2] x) => (float[M,2] y) { y = Concat<axis=0>(x, x) }")
        self.assertEqual(self.export("twice.onnx --batch 8").max_batch_size, 0)

    def test_odd_names_and_tensors_with_only_a_batch_axis(self):
        self.save("flat.onnx", "(int64[N] x) => (int64[N] y) { y = Neg(x) }")
        model = onnx.load(self.folder / "flat.onnx")
        model.graph.input[0].name = model.graph.node[0].input[0] = 'é "1"\\\n'
        onnx.save(model, self.folder / "flat.onnx")
        (entry,) = self.export("flat.onnx --batch 8").input
        self.assertEqual((entry.name, entry.dims), ('é "1"\\\n', [1]))
        self.assertTrue(entry.HasField("reshape"))

    def test_a_sweep_chooses_the_batches(self):
        self.hone("build m.onnx --backend ort --dim N=1:8:64 -o m.engine")
        report = self.hone(f"sweep m.onnx -p fp32 -b 1 4 8 {QUICK}")
        for row, (p99, rate) in zip(report["results"], [(1, 10), (2, 30), (9, 40)], strict=True):
            row |= {"p99_ms": p99, "samples_per_second": rate}
        (self.folder / "all.json").write_text(json.dumps(report))
        self.hone("report all.json --max-latency 5 -o quick.json")
        for sweep, most, best in [("all.json", 64, 8), ("quick.json", 4, 4)]:
            config = self.export(f"m.engine --sweep {sweep}")
            self.assertEqual(config.max_batch_size, most)
            self.assertEqual(config.dynamic_batching.preferred_batch_size, [best])

    def test_what_stock_triton_would_get_wrong(self):
        np.save(self.folder / "x.npy", np.random.default_rng(0).normal(size=(8, 2)).astype("f"))
        self.hone("convert m.onnx -p fp8 --data x.npy --no-widen --no-verify -o fp8.onnx")
        self.assertFalse(self.export("fp8.onnx").HasField("optimization"))
        self.hone("build m.onnx -p int8 --timing-only --backend ort -o noise.engine")
        refusal = self.hone("export noise.engine --triton models", status=2)
        self.assertIn("timing only", refusal["error"]["cause"])

    def test_cuda_and_rtx_engines_are_served_from_python(self):
        shutil.copy(TESTS / "formats/1/cuda.engine", self.folder)
        self.assertEqual(self.export("cuda.engine").backend, "python")
        self.plan(b"vtrt", [(1, 8)])
        self.assertEqual(self.export("m.plan").backend, "python")
        self.assertTrue((self.folder / "models/served/1/model.engine.json").exists())


unittest.main()
