"""The provider in ONNX Runtime's Python package, and in a C++ program with that package's library.

HONE_TEST_MODELS may name a folder with more models to take through the life cycle.
"""

import json
import os
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.hosting import (
    BACKEND,
    LIBRARY,
    LIMIT,
    NAME,
    ON_GPU,
    PLACE,
    PROGRAM,
    RELEASE,
    ProviderTest,
    captured,
    devices,
    np,
    onnx,
    ort,
    session_options,
)

MUL = "(float[3,2] x) => (float[3,2] y) <float[3,2] k = {1, 2, 3, 4, 5, 6}> { y = Mul(x, k) }"


def dumping(path, embed):
    return {"ep.context_enable": 1, "ep.context_file_path": path, "ep.context_embed_mode": embed}


class LifeCycle(ProviderTest):
    def check(self, model):
        """Free dimensions are 2 for the batch and else 16, as in the C++ host."""
        inputs = {}
        for spec in ort.InferenceSession(model).get_inputs():
            shape = [n if isinstance(n, int) else 16 if i else 2 for i, n in enumerate(spec.shape)]
            whole = spec.type == "tensor(int64)"
            inputs[spec.name] = np.ones(shape, np.int64) if whole else self.noise(*shape)
        shapes = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in inputs.items())
        profile = {f"trt_profile_{word}_shapes": shapes for word in ("min", "opt", "max")}
        options = profile | {"effort": 0}
        self.assert_right(self.open(model, effort=0), model, inputs)
        self.assertTrue(self.logged(f"go to {BACKEND}"))
        for embed in 0, 1:
            folder = self.folder / f"{model.stem}{embed}"
            folder.mkdir()
            self.open(model, config=dumping(folder / "c.onnx", embed), **options)
            self.assertEqual(len(list(folder.iterdir())), 2 - embed)
            self.assertEqual(
                [x.op_type for x in onnx.load(folder / "c.onnx").graph.node], ["EPContext"]
            )
            moved = shutil.move(folder, f"{folder} moved")
            self.log.clear()
            reloaded = self.open(f"{moved}/c.onnx", backend="auto", trt_engine_cache_enable=0)
            self.assert_right(reloaded, model, inputs)
            self.assertFalse(self.logged("Building"))

        runtime = next((Path(ort.__file__).parent / "capi").glob("libonnxruntime.so.*"))
        words = [f"{key}={value}" for key, value in (options | {"backend": BACKEND}).items()]
        host = [PROGRAM.parent / "provider_host", runtime, LIBRARY, model, moved, str(LIMIT)]
        done = subprocess.run(host + words, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stdout.count("right"), 6)
        if RELEASE >= 32:  # 1.23 and 1.24 open a library twice, and close it once
            self.assertEqual(done.stdout.count("unloaded"), 2)

    def test_one_node(self):
        self.check(self.save(MUL))

    def test_a_network(self):
        self.check(self.network())

    @unittest.skipUnless(os.environ.get("HONE_TEST_MODELS"), "HONE_TEST_MODELS is not set")
    def test_other_models(self):
        models = sorted(Path(os.environ["HONE_TEST_MODELS"]).glob("*.onnx"))
        self.assertTrue(models)
        for model in models:
            with self.subTest(model.name):
                self.check(model)

    def test_it_exports_its_entry_points_alone(self):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
        self.assertEqual(listing.split()[2::3], ["CreateEpFactories", "ReleaseEpFactory"])

    def test_the_log_goes_to_onnx_runtime_alone(self):
        self.open(self.network(2))
        self.assertIn(f"hone:0 {NAME}]", self.logged("Building fp32")[0])
        settings = session_options(trt_engine_cache_enable=0)
        with captured(self.log):
            ort.InferenceSession(self.network(2), settings).run(None, self.images(2))
        self.assertEqual(self.log, [])

    @unittest.skipIf(PLACE != "ort", "it is for a machine with no GPU")
    def test_the_cpu_is_never_taken_silently(self):
        self.open(self.save(MUL), backend="auto")
        self.assertIn("[W:", self.logged("the model runs on the CPU, as")[0])
        self.assertIn(
            "cuda needs a GPU", self.refusal(self.save(MUL), backend="cuda", fallback=True)
        )


class Partitions(ProviderTest):
    def test_a_node_in_the_middle_splits_the_model(self):
        model = self.save(
            """(float[N,4] x) => (float[N,4] y, float[N,4] z) {
                 a = MatMul(x, w)  z = Abs(a)  r = Floor(a)
                 [words] s = Cast<to=8>(r)  [numbers] b = Cast<to=1>(s)
                 c = Add(b, a)  y = MatMul(c, w) }""",
            w=(4, 4),
        )
        session = self.open(model, fallback=True)
        self.assertIn("'words' (Cast) is left to ONNX Runtime: 's' is not", "\n".join(self.log))
        self.assertTrue(self.logged("Hone takes 5 of 7 nodes, in 2 parts"))
        for batch in 3, 1:
            self.assert_right(session, model, {"x": self.noise(batch, 4)})
        with self.assertRaisesRegex(Exception, "fallback to CPU EP has been explicitly disabled"):
            self.open(model)

    @unittest.skipIf(PLACE == "ort", "ort has every operator of its host")
    def test_what_the_back_end_lacks_is_left(self):
        model = self.save(
            """(float[2,3,3] x) => (float[2] y) {
                 a = Tanh(x)  [odd] d = Det(a)  m = ReduceMax<axes=[1,2], keepdims=0>(a)
                 y = Add(d, m) }"""
        )
        self.assert_right(self.open(model, fallback=True), model, {"x": self.noise(2, 3, 3)})
        self.assertIn("'odd' (Det) is left", "\n".join(self.log))
        self.assertTrue(self.logged("Hone takes 3 of 4 nodes, in 2 parts"))

    def test_options_leave_nodes(self):
        model = self.network(2)
        for fewest, taken in (1, "5 of 6 nodes, in 2"), (3, "3 of 6 nodes, in 1"):
            session = self.open(
                model,
                fallback=True,
                trt_op_types_to_exclude="Sigmoid,Cos",
                trt_min_subgraph_size=fewest,
            )
            self.assertTrue(self.logged(f"Hone takes {taken} parts"))
            self.assert_right(session, model, self.images(2))

    def test_a_loop_whose_tensor_grows(self):
        model = self.save(
            """(float[2] x, int64 turns) => (float[M] y) <bool yes = {1}> {
                 a = Neg(x)
                 y = Loop<body = b (int64 i, bool go, float[K] u) => (bool on, float[L] v) {
                   on = Identity(go)  t = Tanh(a)  v = Concat<axis=0>(u, t) }>(turns, yes, a) }"""
        )
        session = self.open(model, fallback=True)
        self.assertTrue(self.logged("(Loop) is left to ONNX Runtime: it is control flow"))
        self.assert_right(session, model, {"x": self.noise(2), "turns": np.array(4)})

    def test_a_body_is_not_taken_for_the_model(self):
        model = self.save(
            """(float[N] x, int64 turns) => (float[N] y) <bool yes = {1}> {
                 a = Neg(x)
                 y = Loop<body = b (int64 i, bool go, float[N] u) => (bool on, float[N] v) {
                   on = Identity(go)  v = Tanh(u) }>(turns, yes, a) }"""
        )
        profile = dict.fromkeys(self.profile(1, 1, 1), "x:2")
        inputs = {"x": self.noise(2), "turns": np.array(3)}
        for config in {}, dumping(self.folder / "c.onnx", 1):
            session = self.open(model, fallback=True, config=config, **profile)
            self.assertTrue(self.logged("Hone takes 1 of 2 nodes"))
            self.assert_right(session, model, inputs)
        self.assert_right(self.open(self.folder / "c.onnx", fallback=True), model, inputs)

    def test_results_whose_shape_depends_on_the_data(self):
        model = self.save("(float[6] x) => (int64[1,K] y) { a = Relu(x)  y = NonZero(a) }")
        session = self.open(model, fallback=True)
        for x in self.noise(6), -np.ones(6, np.float32), np.ones(6, np.float32):
            self.assert_right(session, model, {"x": x})

    def test_a_model_that_seeded_inputs_do_not_suit(self):
        model = self.save(
            "(float[6] x, int64[2] s) => (float[A,B] y) { a = Abs(x)  y = Reshape(a, s) }"
        )
        session = self.open(model, fallback=True)
        for shape in [2, 3], [6, 1]:
            self.assert_right(session, model, {"x": self.noise(6), "s": np.array(shape)})

    def test_no_made_up_divisor_is_tried(self):
        model = self.save(
            "(int32[64] a, int32[64] b) => (int32[64] y) { d = Sub(b, a)  y = Div(a, d) }"
        )
        a = np.arange(64, dtype=np.int32)
        self.assert_right(self.open(model), model, {"a": a, "b": a + 3})
        self.assertTrue(self.logged("the values of its inputs steer 'Div'"))

    @unittest.skipIf(RELEASE < 24, "a provider cannot bring operators before 1.24")
    def test_a_custom_operator(self):
        model = self.save(
            """(float[N,6] x) => (float[N,3] y) {
                 a = Abs(x)  p, q = custom.Halves<swap=1>(a)  y = Sub(p, q) }"""
        )
        x = self.noise(4, 6)
        # TensorRT for RTX 1.6 takes no plugin, so the reference runs in ONNX Runtime.
        session = self.open(model, fallback=PLACE == "tensorrt")
        self.assert_close(self.infer(session, {"x": x}), [np.abs(x[:, 3:]) - np.abs(x[:, :3])])


class Shapes(ProviderTest):
    def test_nothing_is_built_inside_a_profile(self):
        model = self.network()
        session = self.open(model, **self.profile(1, 4, 8))
        self.assertEqual(len(self.logged("Building")), 1)
        for batch in 4, 1, 8, 3:
            self.assert_right(session, model, self.images(batch))
        self.assertFalse(self.logged("Building"))
        self.assert_right(session, model, self.images(9))
        self.assertIn("does not take 'x' 9x16x8x8", self.logged("was built again")[0])

    def test_a_profile_reaches_inner_parts_by_named_dimensions(self):
        model = self.network()
        options = self.profile(1, 2, 4) | {"trt_op_types_to_exclude": "Sigmoid"}
        session = self.open(model, fallback=True, **options)
        self.assertEqual(len(self.logged("Building")), 2)
        self.assert_right(session, model, self.images(3))
        self.assertFalse(self.logged("Building"))

    def test_ranges_widen_and_a_second_start_builds_nothing(self):
        model = self.network()
        for builds in 3, 0:
            session = self.open(model, effort=0)
            for batch in 2, 2, 3, 1, 4, 7, 8, 5:
                self.assert_right(session, model, self.images(batch))
            self.assertEqual(len(self.logged("Building")), builds)
        listing = json.loads(subprocess.check_output([PROGRAM, "cache", "list", "--json"]))
        statuses = [entry["status"] for entry in listing["entries"]]
        self.assertEqual((statuses.count("verified"), statuses.count("shapes")), (3, 1))

    def test_a_model_that_takes_only_some_sizes(self):
        model = self.save(
            "(float[N] x) => (float[M,4] y) <int64[2] s = {-1, 4}> { a = Abs(x)  y = Reshape(a, s) }"
        )
        session = self.open(model)
        for size in 8, 20, 12, 4:
            self.assert_right(session, model, {"x": self.noise(size)})

    def test_dimensions_that_share_a_name_and_differ(self):
        model = self.save("(float[N] x, float[N] z) => (float[M] y) { y = Concat<axis=0>(x, z) }")
        session = self.open(model)
        for a, b in (2, 2), (2, 3), (0, 3):
            self.assert_right(session, model, {"x": self.noise(a), "z": self.noise(b)})

    def test_many_threads(self):
        model = self.network()
        runs = [self.images(1 + i % 4) for i in range(200)]
        plain = ort.InferenceSession(model)
        for excluded in "", "Sigmoid":
            settings = session_options(True, effort=0, trt_op_types_to_exclude=excluded)
            session = ort.InferenceSession(model, settings)
            with ThreadPoolExecutor(8) as pool:
                results = list(pool.map(session.run, [None] * len(runs), runs))
            for inputs, result in zip(runs, results, strict=True):
                self.assert_close(result, plain.run(None, inputs))


class Options(ProviderTest):
    def test_wrong_ones_stop_the_session(self):
        for options, message in [
            ({"trt_fp17_enable": 1}, "no option named 'trt_fp17_enable'"),
            ({"trt_fp16_enable": "yes"}, "trt_fp16_enable cannot be 'yes'"),
            ({"trt_max_workspace_size": "1G"}, "a whole number"),
            ({"backend": "ort:cuda"}, "auto, tensorrt, cuda or ort"),
            ({"device_id": 5}, "device_id is 5"),
            ({"trt_profile_min_shapes": "x:1x16x8x8"}, "do not list the same inputs"),
            (self.profile(4, 2, 8), "min <= opt <= max"),
            (dict.fromkeys(self.profile(1, 1, 1), "image:1x16x8x8"), "'image'"),
            (dict.fromkeys(self.profile(1, 1, 1), "x:1x3x8x8"), "not 1x3x8x8"),
            ({"keep_fp32": "nothing"}, "matches no node"),
            ({"trt_extra_plugin_lib_paths": "absent.so"}, "absent.so"),
            ({"trt_int8_enable": 1}, "give data or an existing trt_int8_calibration_table_name"),
            ({"trt_int8_enable": 1, "trt_int8_calibration_table_name": "absent"}, "absent"),
        ]:
            with self.subTest(options):
                self.assertIn(message, self.refusal(self.network(2), fallback=True, **options))

    def test_the_caches_go_where_they_are_told(self):
        model = self.network(2)
        places = {
            "trt_engine_cache_path": self.folder / "e",
            "trt_timing_cache_path": self.folder / "t",
        }
        for enabled, builds in (0, 1), (1, 1), ("True", 0):
            self.open(model, trt_engine_cache_enable=enabled, trt_cuda_graph_enable=0, **places)
            self.assertEqual(len(self.logged("Building")), builds)
            self.assertEqual(len(list(self.folder.glob("e/*/*.engine"))), 1 if enabled else 0)
        self.assertEqual(bool(list(self.folder.glob("t/*/*.kernels"))), ON_GPU)
        self.assertFalse((self.folder / "cache").exists())

    def test_narrow_floats(self):
        model = self.network(2)
        for precision in "fp16", "bf16":
            session = self.open(model, **{f"trt_{precision}_enable": 1})
            self.assertTrue(self.logged(f"Building {precision}"))
            self.assert_right(session, model, self.images(2), 0.03)
            with self.assertRaises(AssertionError):
                self.assert_right(session, model, self.images(2), 1e-5)

    def test_an_engine_that_misses_its_budget_is_refused(self):
        model = self.save("(float16[8,64] x) => (float16[8,64] y) { y = custom.Same<gain=2.0>(x) }")
        if PLACE != "cuda" or RELEASE < 24:
            self.skipTest("only a launch on the GPU differs from this operator's reference")
        self.assertIn("the check failed", self.refusal(model))

    def test_int8_from_either_table_or_from_data(self):
        from onnxruntime.quantization import calibrate, write_calibration_table

        model = self.save(
            """(float[8,64] x) => (float[8,64] y) { a = MatMul(x, w1)  b = Relu(a)  y = MatMul(b, w2) }""",
            w1=(64, 64),
            w2=(64, 64),
        )
        ranges = {"x": 4.0, "a": 4.0, "b": 4.0, "y": 3.0}
        table = {
            name: (np.array(-x, np.float32), np.array(x, np.float32)) for name, x in ranges.items()
        }
        method = calibrate.CalibrationMethod.MinMax
        write_calibration_table(calibrate.TensorsData(method, table), dir=str(self.folder))
        lines = [f"{name}: {np.float32(x / 127).view(np.uint32):08x}" for name, x in ranges.items()]
        (self.folder / "native").write_text("\n".join(["TRT-8600-MinMaxCalibration", *lines]))
        np.save(self.folder / "samples.npy", self.noise(256, 64))
        int8 = {"trt_int8_enable": 1, "trt_engine_cache_path": self.folder}
        name, native = "trt_int8_calibration_table_name", "trt_int8_use_native_calibration_table"
        inputs = {"x": self.noise(8, 64).clip(-3, 3)}
        results = []
        for options in [
            {name: "calibration.flatbuffers"},
            {name: "native", native: 1},
            {"data": self.folder / "samples.npy"},
        ]:
            session = self.open(model, **int8, **options)
            self.assert_right(session, model, inputs, 0.06)
            with self.assertRaises(AssertionError):
                self.assert_right(session, model, inputs, 3e-3)
            results.append(self.infer(session, inputs))
        self.assert_close(results[0], results[1], 0)
        self.assertIn(f"set {native} to 1", self.refusal(model, **int8, **{name: "native"}))
        whole = (self.folder / "calibration.flatbuffers").read_bytes()
        for size in range(1, len(whole) - 4, 7):
            (self.folder / "cut").write_bytes(whole[:size])
            self.assertIn("is damaged", self.refusal(model, **int8, **{name: "cut"}))


class Contexts(ProviderTest):
    def dump(self, embed=0):
        (self.folder / "out").mkdir(exist_ok=True)
        path = self.folder / "out" / f"c{embed}.onnx"
        self.open(self.network(), config=dumping(path, embed), **self.profile(1, 2, 4))
        return path

    def changed(self, path, attribute, change):
        model = onnx.load(path)
        found = next(x for x in model.graph.node[0].attribute if x.name == attribute)
        found.s = change(found.s)
        onnx.save(model, path.with_name("changed.onnx"))
        return path.with_name("changed.onnx")

    def test_one_from_elsewhere_is_refused(self):
        path = self.dump()
        other = self.changed(path, "hardware_architecture", lambda _: b"NVIDIA Other")
        self.assertIn("made for another device: NVIDIA Other", self.refusal(other))
        other = self.changed(path, "ep_sdk_version", lambda _: b"0.1")
        self.assertIn("made for another version: 0.1", self.refusal(other))

    def test_its_file_may_not_leave_the_folder(self):
        path = self.dump()
        outside = Path(shutil.copy(next(path.parent.glob("*.engine")), self.folder / "e.engine"))
        (path.parent / "link").symlink_to(outside)
        for name in "../e.engine", str(outside), "link", "sub/../../e.engine":
            other = self.changed(path, "ep_cache_context", lambda _, name=name: name.encode())
            self.assertIn("outside the model's folder", self.refusal(other))

    def test_links_to_one_store_are_followed(self):
        path = self.dump()
        (self.folder / "links").mkdir()
        for file in path.parent.iterdir():
            (self.folder / "links" / file.name).symlink_to(file)
        session = self.open(self.folder / "links" / path.name)
        self.assert_right(session, self.folder / "m.onnx", self.images(3))

    def test_damage_is_named(self):
        cut = self.changed(self.dump(1), "ep_cache_context", lambda engine: engine[:-9])
        self.assertIn("cut short", self.refusal(cut))
        path = self.dump()
        next(path.parent.glob("*.engine")).unlink()
        self.assertIn(".engine", self.refusal(path))

    def test_it_takes_the_shapes_of_its_profile_alone(self):
        session = self.open(self.dump())
        with self.assertRaisesRegex(Exception, "outside the range 1x16x8x8 to 4x16x8x8"):
            self.infer(session, self.images(5))
        self.assert_right(session, self.folder / "m.onnx", self.images(4))

    def test_from_memory(self):
        self.assert_right(
            self.open(self.dump(1).read_bytes()), self.folder / "m.onnx", self.images(1)
        )
        path = self.dump()
        self.assertIn("set ep.context_file_path", self.refusal(path.read_bytes()))
        session = self.open(path.read_bytes(), config={"ep.context_file_path": path})
        self.assert_right(session, self.folder / "m.onnx", self.images(1))

    def test_free_shapes_need_a_profile_on_a_gpu(self):
        model, config = self.network(), {"ep.context_enable": 1}
        if PLACE != "ort":
            self.assertIn("give trt_profile_min_shapes", self.refusal(model, config=config))
            return
        self.open(model, config=config)
        self.assert_right(self.open(self.folder / "m_ctx.onnx"), model, self.images(7))

    def test_a_split_model_through_the_model_compiler(self):
        model = self.network(2)
        settings = session_options(True, trt_op_types_to_exclude="Sigmoid")
        ort.ModelCompiler(settings, str(model)).compile_to_file(str(self.folder / "c.onnx"))
        nodes = onnx.load(self.folder / "c.onnx").graph.node
        self.assertEqual(sorted(x.op_type for x in nodes), ["EPContext", "EPContext", "Sigmoid"])
        session = self.open(self.folder / "c.onnx", fallback=True)
        self.assert_right(session, model, self.images(2))
        self.assertFalse(self.logged("Building"))

    def test_compatibility_is_told_beforehand(self):
        metadata = {x.key: x.value for x in onnx.load(self.dump()).metadata_props}
        text = metadata[f"ep_compatibility_info.{NAME}"]
        verdicts = [
            ort.capi._pybind_state.get_model_compatibility_for_ep_devices(devices()[:1], x).name
            for x in (text, text.replace('"version":"', '"version":"0'))
        ]
        self.assertEqual(verdicts, ["EP_SUPPORTED_OPTIMAL", "EP_UNSUPPORTED"])


@unittest.skipIf(PLACE == "ort", "it needs a GPU, or the mock of one")
class Memory(ProviderTest):
    def asked(self):
        """What the mock GPUs were asked for since the last call."""
        path = self.folder / "asked"
        os.environ["MOCK_GPU_LOG"] = str(path)
        lines = path.read_text().splitlines() if path.exists() else []
        path.write_text("")
        return lines

    def on_gpu(self, array, index=0):
        value = ort.OrtValue.ortvalue_from_shape_and_type(
            array.shape, array.dtype, "gpu", index, vendor_id=0x10DE
        )
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
        return value

    def on_host(self, value):
        array = np.empty(value.shape(), np.float32)
        ort.copy_tensors([value], [ort.OrtValue.ortvalue_from_numpy(array)])
        return array

    def test_bound_tensors_stay_on_the_gpu(self):
        model, inputs = self.network(2), self.images(2)
        session = self.open(model)
        binding = session.io_binding()
        x, y = self.on_gpu(inputs["x"]), self.on_gpu(self.noise(2, 16))
        binding.bind_ortvalue_input("x", x)
        binding.bind_ortvalue_output("y", y)
        self.asked()
        for _ in range(3):
            session.run_with_iobinding(binding)
        # The mock's engines cannot tell shapes beforehand, so each result is copied once.
        self.assertEqual([line[:4] for line in self.asked()], ["copy"] * (0 if ON_GPU else 3))
        self.assertEqual(binding.get_outputs()[0].data_ptr(), y.data_ptr())
        self.assert_close([self.on_host(y)], ort.InferenceSession(model).run(None, inputs))

    @unittest.skipIf(ON_GPU, "only the mock has two GPUs, and tells what it is asked")
    def test_the_second_gpu_and_the_users_stream(self):
        self.assertEqual([x.ep_metadata["device_id"] for x in devices()], ["0", "1"])
        model = self.network(2)
        self.asked()
        session = self.open(model, device=1, device_id=1, user_compute_stream=4096)
        self.assertTrue(self.logged("go to cuda on Mock GPU 1"))
        self.assert_right(session, model, self.images(2))
        self.assertEqual(set(self.asked()), {"allocate on 1", "copy on 4096"})
        self.assertIn("ort is for the CPU", self.refusal(model, backend="ort"))

    @unittest.skipIf(ON_GPU, "only the mock tells what it is asked")
    def test_memory_is_reused_and_unregistering_frees_it(self):
        self.asked()
        session = self.open(self.network(2), fallback=True, trt_op_types_to_exclude="Sigmoid")
        for _ in range(3):
            self.infer(session, self.images(2))
        allocations = self.asked().count("allocate on 0")
        self.assertGreater(allocations, 0)
        for _ in range(20):
            self.infer(session, self.images(2))
        # Each of the two parts has its input brought up and its result copied twice.
        self.assertEqual([line[:4] for line in self.asked()], ["copy"] * 20 * 6)
        del session
        self.tearDown()
        asked = self.asked()
        ort.register_execution_provider_library(NAME, str(LIBRARY))
        self.assertEqual(asked, ["free"] * allocations)


if __name__ == "__main__":
    unittest.main()
