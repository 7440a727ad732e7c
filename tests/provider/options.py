from support.hosting import (
    ON_GPU,
    PLACE,
    RELEASE,
    ProviderTest,
    np,
)


class Options(ProviderTest):
    def test_wrong_ones_stop_the_session(self):
        for options, message in [
            ({"trt_fp17_enable": 1}, "no option named 'trt_fp17_enable'"),
            ({"trt_dla_enable": 1}, "no engines for the DLA"),
            ({"trt_dump_ep_context_model": 1}, "ep.context_enable"),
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

    def test_hints_and_features_that_are_off_are_taken(self):
        model = self.network(2)
        options = {
            "trt_max_partition_iterations": 10,
            "trt_dump_subgraphs": "True",
            "trt_detailed_build_log": 0,
            "trt_auxiliary_streams": -1,
            "trt_tactic_sources": "-CUDNN",
            "trt_dla_enable": "False",
            "trt_dla_core": 1,
            "trt_engine_hw_compatible": 0,
            "trt_onnx_bytestream_size": 0,
        }
        self.assert_right(self.open(model, **options), model, self.images(2), 2e-3)

    def test_the_caches_go_where_they_are_told(self):
        model = self.network(2)
        places = {
            "trt_engine_cache_path": self.folder / "e",
            "trt_timing_cache_path": self.folder / "t",
        }
        for enabled, builds in (0, 1), (1, 1), ("True", 0):
            self.open(model, trt_engine_cache_enable=enabled, trt_cuda_graph_enable=0, **places)
            self.assertEqual(self.builds(), builds)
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
            """(float[8,64] x) => (float[8,64] y) {
                 a = MatMul(x, w1)  b = Relu(a)  y = MatMul(b, w2) }""",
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
