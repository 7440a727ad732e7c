"""`hone generate`, the decoder in Python, and a decoder's check over time."""

import json
import subprocess
import sys
import unittest
from pathlib import Path

from support.package import PROGRAM, PackageTest, hone, np, onnx, ort

try:
    from tokenizers import Tokenizer, models, pre_tokenizers
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

WORDS = [f"w{i}" for i in range(11)] + ["end"]
CPU = {"backend": "ort"}
TABLE = f"float[12,12] table = {{{', '.join(map(str, np.eye(12, dtype=int).flat))}}}"


def floats(name, array):
    return f"float{list(array.shape)} {name} = {{{', '.join(map(str, array.flat))}}}"


class GenerateTest(PackageTest):
    def setUp(self):
        super().setUp()
        tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "w0"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.save("tokenizer.json")
        self.configure()

    def configure(self, **entries):
        Path("generation_config.json").write_text(json.dumps({"eos_token_id": [11]} | entries))

    def counter(self, keep="present_sum = Concat<axis=1>(past_sum, sums)"):
        """Its next token is one above the highest so far, which only the past can tell."""
        self.save(
            "counter.onnx",
            f"""(int64[batch,new] input_ids, float[batch,past,12] past_sum)
            => (float[batch,new,12] logits, float[batch,total,12] present_sum)
            <{TABLE}, {floats("w", np.eye(12, k=1) * 1.5 ** np.arange(12))}, int64 axis = {{1}},
             int64[1] axes = {{1}}> {{
              sums = Gather(table, input_ids)  {keep}
              before = ReduceSum(past_sum, axes)  since = CumSum(sums, axis)
              seen = Add(before, since)  once = Sign(seen)  logits = MatMul(once, w) }}""",
        )


class Command(GenerateTest):
    def test_prompts_are_continued_until_the_token_that_ends_a_text(self):
        self.counter()
        Path("more.txt").write_text("w1\n")
        report = hone.generate("counter.onnx", "w8 w2", inputs="more.txt", max_tokens=4, **CPU)
        found = [(x["source"], x["text"], x["ended"]) for x in report["texts"]]
        self.assertEqual(found, [("w8 w2", "w9 w10", True), ("more.txt[0]", "w2 w3 w4 w5", False)])
        self.assertEqual(report["tokens"][0]["ids"], [9, 10, 11])

    def test_the_configuration_of_onnxruntime_genai_names_the_end_too(self):
        self.counter()
        Path("generation_config.json").unlink()
        Path("genai_config.json").write_text(json.dumps({"model": {"eos_token_id": 11}}))
        (text,) = hone.generate("counter.onnx", "w8", max_tokens=6, **CPU)["texts"]
        self.assertEqual((text["text"], text["ended"]), ("w9 w10", True))

    def test_an_encoder_runs_first_and_its_keys_are_written_once(self):
        self.save(
            "encoder_model.onnx",
            f"""(int64[batch,n] input_ids) => (float[batch,n,12] last_hidden_state) <{TABLE}> {{
              last_hidden_state = Gather(table, input_ids) }}""",
        )
        # It lists the encoder's words from the highest down. Later runs return no keys.
        self.save(
            "decoder.onnx",
            f"""(int64[batch,new] input_ids, float[batch,n,12] encoder_hidden_states,
            float[batch,past,12] past_self, float[batch,m,12] past_cross, bool[1] use_cache_branch)
            => (float[batch,1,12] logits, float[batch,total,12] present_self,
            float[batch,k,12] present_cross) <{TABLE}, int64[1] axes = {{1}}, int64[1] zero = {{0}},
            {floats("rank", np.arange(1.0, 13))}, {floats("ends", np.eye(12)[11] / 2)}> {{
              own = Gather(table, input_ids)  present_self = Concat<axis=1>(past_self, own)
              keys, present_cross = If(use_cache_branch) <
                then_branch = a () => (float[] k1, float[] p1) {{
                  k1 = Identity(past_cross)  p1 = Slice(past_cross, zero, zero, axes) }},
                else_branch = b () => (float[] k2, float[] p2) {{
                  k2 = Identity(encoder_hidden_states)  p2 = Identity(encoder_hidden_states) }}>
              heard = ReduceMax<axes=[1]>(keys)  said = ReduceMax<axes=[1]>(present_self)
              left = Sub(heard, said)  ranked = Mul(left, rank)  logits = Add(ranked, ends) }}""",
        )
        self.configure(decoder_start_token_id=0, suppress_tokens=[4])
        report = hone.generate("decoder.onnx", "w3 w7 w4 w5", "w1", **CPU)
        self.assertEqual([x["text"] for x in report["texts"]], ["w7 w5 w3", "w1"])

    def test_a_head_size_that_is_only_named_is_read_from_the_queries(self):
        # The scores are equal, so it attends to all words so far, and says one above the highest.
        model = onnx.parser.parse_model(
            f"""<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
            g (int64[batch,sequence_length] input_ids,
            int64[batch,total_sequence_length] attention_mask,
            float[batch,1,past_sequence_length,head] past_key,
            float[batch,1,past_sequence_length,head] past_value)
            => (float[batch,?,12] logits, float[batch,1,?,head] present_key,
            float[batch,1,?,head] present_value) <int64[1] axes = {{1}}, int32 one = {{1}},
            {floats("table", np.eye(12, 24, k=16))},
            {floats("w", np.eye(8, 12, k=1) * 1.5 ** np.arange(12))}> {{
              packed = Gather(table, input_ids)  seen = ReduceSum<keepdims=0>(attention_mask, axes)
              lengths = Cast<to=6>(seen)  last = Sub(lengths, one)
              total = ReduceMax<keepdims=0>(lengths)
              mixed, present_key, present_value = com.microsoft.GroupQueryAttention
                <num_heads=1, kv_num_heads=1>(packed, "", "", past_key, past_value, last, total)
              once = Sign(mixed)  logits = MatMul(once, w) }}"""
        )
        onnx.save(model, "grouped.onnx")
        Path("texts.txt").write_text("w1 w2 w3 w4 w5 w6\nw3 w1\nw2 w5 w1\nw4 w2\n")
        hone.build("grouped.onnx", output="g.engine", precision="fp16", data="texts.txt", **CPU)
        for subject in ("grouped.onnx", "g.engine"):
            report = hone.generate(subject, "w3 w1", max_tokens=3, **CPU)
            self.assertEqual(report["texts"][0]["text"], "w4 w5 w6")

    def test_half_of_a_split_decoder_is_refused(self):
        self.save(
            "half.onnx",
            f"""(int64[batch,new] input_ids, float[batch,past,12] past_self,
            float[batch,m,12] past_cross) => (float[batch,new,12] logits,
            float[batch,total,12] present_self, float[batch,m,12] present_cross) <{TABLE}> {{
              logits = Gather(table, input_ids)  present_self = Concat<axis=1>(past_self, logits)
              present_cross = Identity(past_cross) }}""",
        )
        with self.assertRaisesRegex(hone.Error, "half of a decoder"):
            hone.generate("half.onnx", "w1", **CPU)

    def test_a_model_without_a_past_is_refused(self):
        with self.assertRaisesRegex(hone.Error, "this is no decoder"):
            hone.generate("m.onnx", "w1", **CPU)


class Engines(GenerateTest):
    def setUp(self):
        super().setUp()
        self.counter()
        texts = [" ".join(self.random.choice(WORDS[:11], 12)) for _ in range(8)]
        Path("texts.txt").write_text("\n".join(texts))

    def build(self, **options):
        return hone.build("counter.onnx", "e.engine", data="texts.txt", **CPU, **options)

    def test_texts_alone_give_an_engine_with_a_past(self):
        self.assertEqual(self.build(precision="fp16")["verification"]["status"], "verified")
        decoder, state, heard = hone.Decoder(hone.Engine("e.engine")), hone.State(), []
        self.assertEqual(decoder.capacity, 12)
        self.assertEqual(decoder.step(state, [[6, 1]]).argmax(), 7)
        twin = state.copy()
        texts = decoder.generate([[2]], state, stop_tokens=[9], on_token=lambda *x: heard.append(x))
        self.assertEqual((texts, heard), ([[7, 8, 9]], [(0, 7), (0, 8), (0, 9)]))
        self.assertEqual((state.length, twin.length), (5, 2))
        with self.assertRaisesRegex(hone.Error, "the cache is full"):
            decoder.generate([[1]])
        with self.assertRaisesRegex(hone.Error, "in use"):
            decoder.generate([[1]], twin, on_token=lambda *_: twin.reset())

    def test_a_decoder_whose_steps_go_wrong_over_time_fails_its_check(self):
        # Each run's logits are right, as is the first past. Later ones lose all older tokens.
        self.counter(
            "none = Sub(past_sum, past_sum)  present_sum = Concat<axis=1>(none, sums)",
        )
        with self.assertRaisesRegex(hone.Error, "token by token"):
            self.build()

    def test_texts_fill_a_cache_of_a_fixed_size(self):
        model = onnx.parser.parse_model(
            f"""<ir_version: 11, opset_import: ["": 24]>
            g (int64[batch,new] input_ids, int64[batch] write_indices, float[batch,10,12] key_cache)
            => (float[batch,new,12] logits, float[batch,10,12] updated_key_cache)
            <{TABLE}, {floats("w", np.eye(12, k=1) * 1.5 ** np.arange(12))}, int64 axis = {{1}},
             int64[1] axes = {{1}}> {{
              sums = Gather(table, input_ids)
              updated_key_cache = TensorScatter(key_cache, sums, write_indices)
              before = ReduceSum(key_cache, axes)  since = CumSum(sums, axis)
              seen = Add(before, since)  once = Sign(seen)  logits = MatMul(once, w) }}"""
        )
        onnx.save(model, "counter.onnx")
        self.assertEqual(self.build(precision="fp16")["verification"]["status"], "verified")
        for subject in ("counter.onnx", "e.engine"):
            report = hone.generate(subject, "w3 w1", max_tokens=3, **CPU)
            self.assertEqual(report["texts"][0]["text"], "w4 w5 w6")

    def test_benchmark_times_a_text_as_long_as_the_cache_allows(self):
        self.build()
        found = hone.benchmark("e.engine", iterations=2, warmup=0)["generation"]
        self.assertEqual((found["prompt_tokens"], found["new_tokens"]), (2, 10))
        self.assertAlmostEqual(found["tokens_per_second"] * found["token_ms"], 1000, 0)

    def test_a_declared_pair_is_fed_back(self):
        self.save(
            "sum.onnx",
            "(float[2] x, float[2] h) => (float[2] y, float[2] g) { g = Add(h, x) y = Neg(g) }",
        )
        hone.build("sum.onnx", "sum.engine", **CPU)
        session, state = hone.StatefulSession(hone.Engine("sum.engine"), {"h": "g"}), hone.State()
        results = [session.run(state, {"x": [1, 2]})["y"].tolist() for _ in range(2)]
        self.assertEqual(results, [[-1, -2], [-2, -4]])


class NarrowWeights(GenerateTest):
    def setUp(self):
        super().setUp()
        self.save(
            "wide.onnx",
            f"""(int64[batch,new] input_ids, float[batch,past,128] past_sum)
            => (float[batch,new,12] logits, float[batch,total,128] present_sum)
            <{floats("ahead", np.eye(12, k=1) * 8)}, int64[1] axes = {{1}}, int64 axis = {{1}},
             float tenth = {{0.1}}> {{
              x = Gather(table, input_ids)  present_sum = Concat<axis=1>(past_sum, x)
              before = ReduceSum(past_sum, axes)  since = CumSum(x, axis)  sum = Add(before, since)
              mixed = MatMul(sum, w)  low = MatMul(mixed, head)  lower = Mul(low, tenth)
              next = Gather(ahead, input_ids)  logits = Add(next, lower) }}""",
            table=(12, 128),
            w=(128, 128),
            head=(128, 12),
        )
        texts = [" ".join(self.random.choice(WORDS[:11], 12)) for _ in range(64)]
        Path("texts.txt").write_text("\n".join(texts))

    def test_they_are_standard_onnx_with_a_scale_for_each_block(self):
        feeds = {"input_ids": [[3, 1, 4]], "past_sum": np.zeros((1, 0, 128), np.float32)}
        expected = ort.InferenceSession("wide.onnx").run(["logits"], feeds)[0]
        for weights, blocks in (("int4", 4), ("int8", 1), ("fp8", 1)):
            options = {"precision": "fp16", "weights": weights, "data": "texts.txt"} | CPU
            report = hone.convert("wide.onnx", f"{weights}.onnx", **options)
            self.assertEqual(report["verification"]["status"], "verified")
            graph = onnx.load(f"{weights}.onnx").graph
            constants = {x.name: x for x in graph.initializer}
            (node,) = (x for x in graph.node if x.op_type == "DequantizeLinear")
            stored = onnx.TensorProto.DataType.Name(constants[node.input[0]].data_type)
            self.assertIn(weights.replace("fp", "float").upper(), stored)
            self.assertEqual(constants[node.input[1]].dims, [blocks, 128])
            found = ort.InferenceSession(f"{weights}.onnx").run(["logits"], feeds)[0]
            np.testing.assert_allclose(found, expected, atol=0.05)

    def test_they_need_fp16_for_the_rest(self):
        with self.assertRaisesRegex(hone.Error, "FP16 for the rest"):
            hone.convert("wide.onnx", "out.onnx", precision="int8", weights="int4", **CPU)

    def test_optimize_races_them_on_cuda_by_the_time_of_a_token(self):
        backends = json.loads(subprocess.check_output([PROGRAM, "devices", "--json"]))["backends"]
        if not any(x["name"] == "cuda" and x["available"] for x in backends):
            self.skipTest("the cuda back end needs a GPU")
        report = hone.optimize("wide.onnx", "out", data="texts.txt", backend="cuda", effort=0)
        rows = [x for x in report["candidates"] if x["precision"] == "fp16" and x["token_ms"]]
        self.assertEqual([x["weights"] for x in rows], [None, "int8", "int4"])
        self.assertGreater(report["generation"]["bandwidth_percent"], 0)


if __name__ == "__main__":
    unittest.main()
