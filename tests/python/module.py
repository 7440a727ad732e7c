"""The Python package, from the build folder. GPU tensors are tested where PyTorch has a GPU."""

import importlib.util
import os
import pickle
import subprocess
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from support.package import PackageTest, hone, np, onnx, ort

CPU = {"backend": "ort"}


class Commands(PackageTest):
    def test_an_engine_is_built_and_run(self):
        report = hone.build(
            self.model, "-m é.engine", precision="fp16", dim={"N": (1, 2, 8)}, **CPU
        )
        self.assertEqual(report["verification"]["status"], "verified")
        engine = hone.Engine("-m é.engine")
        self.assertEqual(engine.inputs, [("x", "float32", ("N", 32))])
        self.assertEqual(engine.manifest["precision"], "fp16")
        x = self.samples(5)
        np.testing.assert_allclose(engine.run({"x": x})["y"], self.expected(x), atol=0.02)
        self.assertEqual(hone.benchmark("-m é.engine", iterations=3)["timing"][0]["runs"], 3)

    def test_requests_of_one_batch_get_their_own_rows(self):
        hone.build(self.model, "e", dim={"N": (1, 4, 8)}, **CPU)
        engine, parts = hone.Engine("e"), [self.samples(rows) for rows in (2, 1, 4)]
        for x, answer in zip(parts, engine.run_batch([{"x": x} for x in parts]), strict=True):
            np.testing.assert_allclose(answer["y"], self.expected(x), atol=1e-4)
        with self.assertRaisesRegex(hone.Error, "cannot be joined"):
            engine.run_batch([{"x": parts[0]}, {"x": parts[1][:, :5]}])

    def test_arrays_of_any_form_give_one_result(self):
        hone.build(self.model, "e", shape={"x": (4, 32)}, **CPU)
        engine, x = hone.Engine("e"), self.samples(4)
        wanted = engine.run(x)["y"]
        frozen = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
        strided = np.repeat(x, 2, axis=1)[:, ::2]
        for form in (
            np.asfortranarray(x),
            x.astype(">f4"),
            x.astype(float),
            x.tolist(),
            frozen,
            strided,
        ):
            np.testing.assert_array_equal(engine.run(form)["y"], wanted)
        engine.run(-x)["y"][:] = 0
        np.testing.assert_allclose(wanted, self.expected(x), atol=1e-5)

    def test_any_iterable_calibrates(self):
        x = self.samples(64)
        np.save("x.npy", x)
        forms = ["x.npy", x, {"x": x}, iter(x), ({"x": x[i : i + 8]} for i in range(0, 64, 8))]
        for number, data in enumerate(forms):
            hone.convert(
                self.model, f"{number}.onnx", precision="int8", data=data, target="cpu", **CPU
            )
            self.assertEqual(Path(f"{number}.onnx").read_bytes(), Path("0.onnx").read_bytes())
        self.assertIn("QuantizeLinear", [node.op_type for node in onnx.load("0.onnx").graph.node])
        with self.assertRaisesRegex(hone.Error, "is a tuple"):
            hone.convert(self.model, "t.onnx", precision="int8", data=zip(x, x, strict=True))

    def test_optimize_with_labels(self):
        x = self.samples(200)
        labels = self.expected(x).argmax(1)
        report = hone.optimize(
            self.model,
            "out",
            data=x,
            labels=labels,
            precision=["fp32", "int8"],
            iterations=3,
            **CPU,
        )
        self.assertEqual(len(report["results"]), 2)
        self.assertEqual(hone.Engine(next(Path("out").glob("*.engine"))).outputs[0].name, "y")

    def test_single_samples_fill_a_fixed_batch(self):
        model = self.save(
            "f.onnx", "(float[4,32] x) => (float[4,10] y) { y = MatMul(x, v) }", v=(32, 10)
        )
        x = self.samples(10)
        whole, single = (
            hone.accuracy(model, precision="fp16", data=data, **CPU) for data in (x, iter(x))
        )
        self.assertEqual(single["differences"], whole["differences"])

    def test_an_error_names_the_item_of_an_iterable(self):
        with self.assertRaisesRegex(hone.Error, r"'data\[10\]' have shape 31"):
            hone.build(self.model, "e", data=[*self.samples(10), np.zeros(31)], **CPU)

    def test_samples_of_many_lengths_are_timed_at_the_shape_asked_for(self):
        model = self.save(
            "s.onnx", "(float[N,S,32] x) => (float[N,S,10] y) { y = MatMul(x, v) }", v=(32, 10)
        )
        data = [self.samples(length) for length in (3, 5, 9, 5)]
        for length in 5, 7:
            dim = {"N": 2, "S": (1, length, 9)}
            report = hone.benchmark(
                model, precision="fp16", data=data, dim=dim, iterations=1, **CPU
            )
            self.assertEqual(report["inputs"][0]["shape"], [2, length, 32])

    def test_a_callable_is_the_metric(self):
        x = self.samples(40)
        truth = self.expected(x)

        def closeness(outputs, places):
            self.assertEqual({sample["y"].shape for sample in outputs}, {(1, 10)})
            found = np.concatenate([sample["y"] for sample in outputs])
            return 100 - 1000 * np.abs(found - truth[places]).mean()

        given = {"precision": "bf16", "data": x, "batch": 8, "metric": closeness, "no_widen": True}
        hone.build(self.model, "e", max_drop=50, **given, **CPU)
        results = np.concatenate([hone.Engine("e").run(part)["y"] for part in np.split(x, 5)])
        drop = 1000 * np.abs(results - truth).mean()
        with self.assertRaises(hone.Error) as caught:
            hone.accuracy(self.model, "e", data=x, metric=closeness, max_drop=drop / 2)
        self.assertEqual(caught.exception.code, "inaccurate")
        metric = caught.exception.report["metric"]
        self.assertAlmostEqual(metric["reference"] - metric["candidate"], drop, delta=0.01)
        # The same job with another metric is not answered from the cache.
        given["metric"] = lambda outputs, places: 100 * closeness(outputs, places)
        with self.assertRaisesRegex(hone.Error, "your metric drops by"):
            hone.build(self.model, "e", max_drop=50, **given, **CPU)

    def test_a_metric_decides_what_stays_wide(self):
        self.model = self.save(
            "m.onnx",
            """(float[N,32] x) => (float[N,10] y) <float s = {0.001}> {
                a = MatMul(x, w) b = Relu(a) faint = Mul(b, s) c = MatMul(faint, u)
                loud = MatMul(x, v) y = Add(loud, c) }""",
            w=(32, 32),
            u=(32, 10),
            v=(32, 10),
        )
        x, others = self.samples(40), self.samples(90)
        truth = self.expected(x)

        def closeness(outputs, places):
            found = np.concatenate([sample["y"] for sample in outputs])
            # Each output is that of the sample at its place in `data`.
            nearest = np.abs(found[:, None] - truth).sum(axis=2).argmin(axis=1)
            self.assertEqual(nearest.tolist(), places)
            return 100 - 1000 * np.abs(found - truth[places]).mean()

        for precision in "bf16", "int8":
            for apart in {}, {"calibration_data": others}:
                given = {"precision": precision, "data": x, "metric": closeness, **apart}
                with self.subTest(precision=precision, apart=bool(apart)):
                    loose = hone.convert(self.model, "c.onnx", max_drop=90, **given)["metric"]
                    budget = loose["drop"] / 2
                    self.assertGreater(budget, 0)
                    tight = hone.convert(self.model, "c.onnx", max_drop=budget, **given)
                    self.assertLessEqual(tight["metric"]["drop"], budget)
                    self.assertTrue(tight["verification"]["held_out"])

        given = {"data": x, "calibration_data": others, "metric": closeness, "iterations": 3}
        report = hone.optimize(self.model, "out", precision=["int8"], max_drop=90, **given, **CPU)
        self.assertEqual({row["status"] for row in report["results"]}, {"verified"})
        hone.optimize(self.model, "default", **given, **CPU)

    def test_what_a_metric_raises_comes_through(self):
        with self.assertRaises(ZeroDivisionError):
            hone.accuracy(self.model, data=self.samples(4), metric=lambda *_: 1 / 0, **CPU)

    def test_errors_are_exceptions(self):
        with self.assertRaises(hone.Error) as caught:
            hone.Engine("absent.engine")
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).code, "bad_input")
        self.assertIn("fix: ", str(caught.exception))
        with self.assertRaisesRegex(TypeError, "precison"):
            hone.build(self.model, "e", precison="fp16")
        with self.assertRaisesRegex(hone.Error, "unknown precision"):
            hone.build(self.model, "e", precision="fp17")
        hone.build(self.model, "e", **CPU)
        for inputs, message in [({"z": 1}, "no input named 'z'"), ("text", "holds <U4")]:
            with self.assertRaisesRegex(hone.Error, message):
                hone.Engine("e").run(inputs)

    def test_the_stub_is_that_of_the_table(self):
        script = Path(__file__).parents[2] / "scripts/write_stubs.py"
        package = Path(hone.__file__).parent
        places = os.environ | {"PYTHONPATH": str(package.parent)}
        made = subprocess.check_output([sys.executable, script], text=True, env=places)
        self.assertEqual(made, (package / "_options.py").read_text())

    def test_errors_name_keywords(self):
        for options, advice in [
            ({"precision": "int8"}, "give `data` or an existing `int8_cache`"),
            ({"max_drop": 101}, "`max_drop` cannot be '101'"),
            ({"keep_fp32": "--data"}, '`keep_fp32="--data"` matches no node'),
            ({"precision": ["fp16", "bf16"]}, "`precision` takes one value"),
            ({"iterations": 3}, "no option `iterations`"),
        ]:
            with self.assertRaises(hone.Error) as caught:
                hone.build(self.model, "e", **options, **CPU)
            self.assertIn(advice, str(caught.exception))

    def test_data_in_memory_is_not_written_to_disk(self):
        x, files = self.samples(8), []

        def metric(outputs, places):
            files.extend(Path("tmp").rglob("*"))
            return 100

        Path("tmp").mkdir()
        scratch = str(Path("tmp").absolute())
        with mock.patch.dict(os.environ, TMPDIR=scratch), mock.patch("tempfile.tempdir", scratch):
            report = hone.accuracy(self.model, data=x, metric=metric, **CPU)
        self.assertEqual(report["data"], {"source": "data", "samples": 8})
        self.assertEqual(files, [])

    def test_an_iterator_may_reuse_its_buffer(self):
        x = self.samples(8)

        def refilled():
            buffer = np.empty(32, np.float32)
            for row in x:
                buffer[:] = row
                yield buffer

        whole, single = (
            hone.accuracy(self.model, precision="fp16", data=data, **CPU)["differences"]
            for data in (np.asfortranarray(x).astype(">f4"), refilled())
        )
        self.assertEqual(single, whole)

    def test_a_sweep_takes_data_from_memory(self):
        x = self.samples(64)
        given = {"iterations": 3, "no_power": True, "batch_sizes": [1, 2], **CPU}
        labels = self.expected(x).argmax(1)
        report = hone.sweep(self.model, "s", data=x, labels=labels, precision="fp32", **given)
        self.assertEqual(report["sweep"]["data"], "data")
        self.assertEqual(
            [(r["batch"], r["score"]) for r in report["results"]], [(1, 100), (2, 100)]
        )
        self.assertEqual(list(Path("s").rglob("*.npz")), [])
        with self.assertRaisesRegex(hone.Error, "`max_drop` is measured on real samples"):
            hone.sweep(self.model, "s", max_drop=1, **given)

    def test_a_live_sessions_inputs_are_recorded_as_data(self):
        import onnxruntime

        session = onnxruntime.InferenceSession(self.model)
        spec = session.get_inputs()[0]
        reused = np.zeros([1, *spec.shape[1:]], np.float32)
        with hone.record(session, limit=5) as runs:
            for i in range(7):
                reused[:] = i + 1
                session.run(None, {spec.name: reused})
        self.assertNotIn("run", vars(session))
        self.assertEqual([run[spec.name].max() for run in runs], [1, 2, 3, 4, 5])
        report = hone.convert(self.model, "c.onnx", precision="fp16", data=runs)
        self.assertEqual(report["verification"]["samples"], 5)

    def test_an_engine_is_inspected_and_exported(self):
        hone.build(self.model, "e", dim={"N": (1, 2, 8)}, **CPU)
        self.assertEqual(hone.inspect("e")["engine"]["status"], "verified")
        self.assertEqual(hone.inspect(self.model, **CPU)["unsupported"], [])
        self.assertEqual(hone.export("e", "models", name="m")["triton"]["max_batch_size"], 8)
        self.assertTrue(Path("models/m/1/model.onnx").exists())

    def test_other_threads_run_meanwhile(self):
        ticks, done = [], threading.Event()

        def tick():
            while not done.wait(0.001):
                ticks.append(1)

        thread = threading.Thread(target=tick)
        thread.start()
        hone.benchmark(self.model, duration=0.5, **CPU)
        count = len(ticks)
        done.set()
        thread.join()
        self.assertGreater(count, 20)

    def test_threads_share_an_engine(self):
        hone.build(self.model, "e", dim={"N": (1, 2, 4)}, **CPU)
        runs = [self.samples(1 + i % 4) for i in range(100)]
        with ThreadPoolExecutor(4) as pool:
            for x, result in zip(runs, pool.map(hone.Engine("e").run, runs), strict=True):
                np.testing.assert_allclose(result["y"], self.expected(x), atol=1e-5)

    def test_the_provider_loads_beside_it(self):
        ort.register_execution_provider_library("Hone", hone.provider_library_path())
        self.assertIn("HoneExecutionProvider", [x.ep_name for x in ort.get_ep_devices()])
        ort.unregister_execution_provider_library("Hone")


@unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
class OnTheGpu(PackageTest):
    def test_tensors_are_used_where_they_lie(self):
        import torch

        if not torch.cuda.is_available():
            self.skipTest("there is no GPU")
        backend = os.environ.get("HONE_TEST_BACKEND", "cuda")
        hone.build(self.model, "e", dim={"N": (1, 4, 8)}, backend=backend)
        engine = hone.Engine("e")
        for rows in 4, 3, 4, 4:
            x = self.samples(rows)
            with torch.cuda.stream(torch.cuda.Stream()):
                given, out = torch.zeros(rows, 32).cuda(), torch.zeros(rows, 10).cuda()
                fresh = torch.from_numpy(x).cuda()
                torch.cuda._sleep(100_000_000)
                given.copy_(fresh)
                made = torch.from_dlpack(engine.run(given)["y"])
                self.assertIs(engine.run(given, out={"y": out})["y"], out)
            for result in made, out, torch.from_numpy(engine.run(x)["y"]).cuda():
                self.assertTrue(result.is_cuda)
                np.testing.assert_allclose(result.cpu(), self.expected(x), atol=5e-3)
        parts = [self.samples(count) for count in (2, 1, 3)]
        requests = [{"x": torch.from_numpy(x).cuda() if len(x) > 1 else x} for x in parts]
        for part, answer in zip(parts, engine.run_batch(requests), strict=True):
            rows = torch.from_dlpack(answer["y"])
            self.assertTrue(rows.is_cuda)
            np.testing.assert_allclose(rows.cpu(), self.expected(part), atol=5e-3)
        for arguments, message in [
            ([given.half()], "is float16"),
            ([torch.zeros(32, 4).cuda().T], "not contiguous"),
            ([given, {"y": torch.zeros(2, 10).cuda()}], "needs 160 bytes"),
            ([given, {"y": torch.zeros(8, 10).cuda()}], "has shape 4x10"),
            ([given, {"y": np.zeros((4, 10), np.float32)}], "is on the CPU"),
        ]:
            with self.assertRaisesRegex(hone.Error, message):
                engine.run(*arguments)


if __name__ == "__main__":
    unittest.main()
