import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.hosting import (
    PLACE,
    PROGRAM,
    ProviderTest,
    ort,
    session_options,
)


class Shapes(ProviderTest):
    def test_nothing_is_built_inside_a_profile(self):
        model = self.network()
        session = self.open(model, **self.profile(1, 4, 8))
        self.assertEqual(self.builds(), 1)
        for batch in 4, 1, 8, 3:
            self.assert_right(session, model, self.images(batch))
        self.assertEqual(self.builds(), 0)
        self.assert_right(session, model, self.images(9))
        self.assertIn("does not take 'x' 9x16x8x8", self.logged("was built again")[0])

    def test_a_profile_reaches_inner_parts_by_named_dimensions(self):
        model = self.network()
        options = self.profile(1, 2, 4) | {"trt_op_types_to_exclude": "Sigmoid"}
        session = self.open(model, fallback=True, **options)
        self.assertEqual(self.builds(), 2)
        self.assert_right(session, model, self.images(3))
        self.assertEqual(self.builds(), 0)

    def test_ranges_widen_and_a_second_start_builds_nothing(self):
        model = self.network()
        engines = 1 if PLACE == "cuda" else 3  # its first takes every batch
        for builds in engines, 0:
            session = self.open(model, effort=0, trt_engine_cache_enable=1)
            for batch in 2, 2, 3, 1, 4, 7, 8, 5:
                self.assert_right(session, model, self.images(batch))
            self.assertEqual(self.builds(), builds)
        listing = json.loads(subprocess.check_output([PROGRAM, "cache", "list", "--json"]))
        statuses = [entry["status"] for entry in listing["entries"]]
        self.assertEqual((statuses.count("verified"), statuses.count("shapes")), (engines, 1))

    def test_a_model_that_takes_only_some_sizes(self):
        model = self.save(
            "(float[N] x) => (float[M,4] y) <int64[2] s = {-1, 4}> {a = Abs(x)  y = Reshape(a, s) }"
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
        # ThreadSanitizer cannot follow the threads of ONNX Runtime's own pool.
        alone = ort.SessionOptions()
        alone.intra_op_num_threads = 1
        plain = ort.InferenceSession(model, alone)
        for excluded in "", "Sigmoid":
            settings = session_options(True, effort=0, trt_op_types_to_exclude=excluded)
            settings.intra_op_num_threads = 1
            session = ort.InferenceSession(model, settings)
            with ThreadPoolExecutor(8) as pool:
                results = list(pool.map(session.run, [None] * len(runs), runs))
            for inputs, result in zip(runs, results, strict=True):
                self.assert_close(result, plain.run(None, inputs))
