import unittest

from support.hosting import (
    PLACE,
    RELEASE,
    ProviderTest,
    dumping,
    np,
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
