"""The provider in one session with ONNX Runtime's CUDA provider."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

from support.hosting import BACKEND, NAME, ProviderTest, captured, devices, ort

CUDA = "CUDAExecutionProvider"
if CUDA not in ort.get_available_providers():
    print("skipped: this ONNX Runtime has no CUDA provider")
    sys.exit(77)
ort.preload_dlls()


class BesideCuda(ProviderTest):
    def session(self, model, order, **options):
        settings = ort.SessionOptions()
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        for name in order:
            if name == NAME:
                settings.add_provider_for_devices(devices()[:1], {"backend": BACKEND} | options)
            else:
                settings.add_provider(CUDA, {"use_tf32": "0"})
        with captured(self.log):
            session = ort.InferenceSession(model, settings)
        self.assertEqual(session.get_providers()[:2], order)
        return session

    def assert_right_from_threads(self, session, model, runs):
        plain = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(lambda inputs: session.run(None, inputs), runs))
        for inputs, result in zip(runs, results, strict=True):
            self.assert_close(result, plain.run(None, inputs))

    def test_cuda_runs_what_hone_leaves(self):
        model = self.network(2)
        # These need the handles of cuDNN and cuBLAS that CUDA's stream holds.
        session = self.session(model, [NAME, CUDA], trt_op_types_to_exclude="Conv,Gemm", effort="0")
        self.assert_right_from_threads(session, model, [self.images(2) for _ in range(64)])
        self.assertEqual(self.builds(), 2)

    def test_hone_runs_what_cuda_leaves(self):
        model = self.save(
            """(float[2,16] x) => (float[2,16] y) {
                 a = MatMul(x, w1)  b = Hardmax(a)  c = Add(a, b)  y = MatMul(c, w2) }""",
            w1=(16, 16),
            w2=(16, 16),
        )
        session = self.session(model, [CUDA, NAME], effort="0")
        self.assert_right_from_threads(
            session, model, [{"x": self.noise(2, 16)} for _ in range(64)]
        )
        self.assertEqual(self.builds(), 1)

    def test_a_session_without_cuda_still_leaves_nodes_to_the_cpu(self):
        model = self.network(2)
        session = self.open(model, fallback=True, trt_op_types_to_exclude="Sigmoid", effort=0)
        self.assert_right_from_threads(session, model, [self.images(2) for _ in range(16)])


if __name__ == "__main__":
    unittest.main()
