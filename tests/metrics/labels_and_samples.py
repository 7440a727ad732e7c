"""Dense tasks against labels, and the worst samples that a report shows."""

import base64
import io
import json
import subprocess
import unittest
from pathlib import Path

from PIL import Image
from support.package import PROGRAM, PackageTest, hone, np

CPU = {"backend": "ort"}
PICTURES = CPU | {"data": "photos", "preprocess": "unit"}


def picture_in(text):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text, validate=True)))).astype(int)


class Text(PackageTest):
    """The inputs are the logits themselves, and the candidate reads every b as c."""

    SYMBOLS = ["<pad>", "|", "a", "b", "c", "é", "<", "1", "2", "3", "4"]
    TEXTS = ["ab a", "é<a", "bb b", "cacé"] * 2

    def setUp(self):
        super().setUp()
        for name, reading in ("m.onnx", 3), ("other.onnx", 4):
            mix = np.eye(11)[[0, 1, 2, reading, *range(4, 11)]]
            self.save(
                name,
                f"""(float[N,12,11] x) => (float[N,12,11] y)
                <float[11,11] w = {{{", ".join(map(str, mix.flat))}}}> {{
                  s = MatMul(x, w)  y = Softmax(s) }}""",
            )
        Path("vocab.json").write_text(json.dumps({s: i for i, s in enumerate(self.SYMBOLS)}))
        Path("lines").mkdir()
        for i, text in enumerate(self.TEXTS):
            frames = np.zeros(12, int)
            frames[: 2 * len(text) : 2] = [self.SYMBOLS.index(c) for c in text.replace(" ", "|")]
            np.save(f"lines/{i}.npy", 9 * np.eye(11, dtype=np.float32)[frames][None])

    def compare(self, **options):
        return hone.accuracy("m.onnx", "other.onnx", data="lines", **CPU, **options)

    def test_both_sides_are_scored_against_the_true_texts(self):
        # Of 30 characters, the model misses the one that it has no symbol for, and the other 8 b's.
        truth = ["ab 字", *self.TEXTS[1:]]
        for name, form in (
            ("gt.txt", "{}.npy\t{}\r\n"),
            ("ids.txt", "{} {}\n"),
            ("t.csv", '{},"{}"\n'),
        ):
            Path(name).write_bytes("".join(map(form.format, range(8), truth)).encode("utf-8-sig"))
            metric = self.compare(labels=name)["metric"]
            self.assertAlmostEqual(metric["reference"], 100 * 29 / 30)
            self.assertAlmostEqual(metric["candidate"], 100 * 21 / 30)

    def test_labels_that_do_not_belong_are_refused(self):
        Path("wrong.txt").write_text("".join(f"{i} 1234\n" for i in range(8)))
        with self.assertRaisesRegex(hone.Error, "character accuracy is 0.0"):
            self.compare(labels="wrong.txt")
        Path("few.txt").write_text("0 ab a\n")
        with self.assertRaisesRegex(hone.Error, "no label for the sample '1.npy'"):
            self.compare(labels="few.txt")

    def test_the_worst_lines_are_spelled_out_and_stay_text(self):
        worst = self.compare()["worst_samples"]
        found = [(x["sample"], x["reference"], x["candidate"], x["drop"]) for x in worst]
        expected = [("2.npy", "bb b", "cc c", 75), ("6.npy", "bb b", "cc c", 75)]
        self.assertEqual(found, [*expected, ("0.npy", "ab a", "ac a", 25)])
        symbols = {"<script>" if s == "b" else s: i for i, s in enumerate(self.SYMBOLS)}
        Path("vocab.json").write_text(json.dumps(symbols))
        self.compare(report="r.html")
        self.assertIn("a&#60;script&#62; a", Path("r.html").read_text())
        self.assertNotIn("<script>", Path("r.html").read_text())


class Masks(PackageTest):
    """Each photo's left half is red. Its top right is green, and the rest a dim red."""

    def setUp(self):
        super().setUp()
        self.classes = np.full((64, 64), 2, np.uint8)
        self.classes[:, :32], self.classes[:32, 32:] = 0, 1
        colours = np.uint8([[255, 0, 0], [0, 255, 0], [120, 0, 160]])
        for folder in "photos", "masks":
            Path(folder).mkdir()
        for i in range(8):
            Image.fromarray(colours[self.classes]).save(f"photos/{i}.png")

    def save_masks(self, classes, palette=False):
        for i in range(8):
            mask = Image.fromarray(classes)
            if palette:
                mask.putpalette([255 - level for level in range(256) for _ in range(3)])
            mask.save(f"masks/{i}.png")

    def binary(self, name, level):
        self.save(
            name,
            f"""(float[N,3,32,32] x) => (float[N,1,32,32] y)
            <float[1,3,1,1] w = {{99, 0, 0}}, float[1] b = {{{-99 * level}}}> {{
              s = Conv(x, w, b)  y = Sigmoid(s) }}""",
        )

    def test_classes_are_grey_levels_or_palette_indices_and_255_does_not_count(self):
        self.save(
            "m.onnx", "(float[N,3,32,32] x) => (float[N,3,32,32] y) { y = Softmax<axis=1>(x) }"
        )
        truth = self.classes.copy()
        truth[:16, :32] = 255
        truth[48:, 32:] = 1
        for palette in False, True:
            self.save_masks(truth, palette)
            metric = hone.accuracy("m.onnx", "m.onnx", labels="masks", **PICTURES)["metric"]
            self.assertAlmostEqual(metric["reference"], 100 * (1 + 2 / 3 + 1 / 2) / 3, delta=0.5)

    def test_a_mask_follows_its_pictures_crop(self):
        self.binary("m.onnx", 0.75)
        for i in range(8):
            wide = np.pad(
                np.asarray(Image.open(f"photos/{i}.png")), [(0, 0), (64, 64), (0, 0)], "edge"
            )
            Image.fromarray(wide).save(f"photos/{i}.png")
        self.save_masks(np.pad(np.uint8(255) * (self.classes == 0), [(0, 0), (64, 64)]))
        report = hone.accuracy("m.onnx", "m.onnx", labels="masks", resize="crop", **PICTURES)
        self.assertGreater(report["metric"]["reference"], 93)

    def test_the_candidates_other_pixels_are_marked_on_the_picture(self):
        self.binary("m.onnx", 0.75)
        self.binary("other.onnx", 0.25)
        worst = hone.accuracy("m.onnx", "other.onnx", **PICTURES)["worst_samples"][0]
        reference, candidate = (picture_in(worst[f"{s}_jpeg"]) for s in ("reference", "candidate"))
        np.testing.assert_allclose(reference[28, 28], [120, 0, 160], atol=8)
        np.testing.assert_allclose(candidate[28, 28], [255, 240, 0], atol=8)
        np.testing.assert_allclose(candidate[4, 28], [0, 255, 0], atol=8)


class Values(PackageTest):
    def setUp(self):
        super().setUp()
        self.x = self.samples(64)
        self.truth = self.expected(self.x)
        self.truth += 0.5 * self.truth.std(0) * self.random.choice([-1, 1], self.truth.shape)
        np.save("truth.npy", self.truth)

    def test_regression_is_scored_by_each_columns_error(self):
        options = {"data": self.x, "task": "regression", "labels": "truth.npy"}
        metric = hone.accuracy("m.onnx", "m.onnx", **options, **CPU)["metric"]
        errors = np.sqrt(((self.expected(self.x) - self.truth) ** 2).mean(0)) / self.truth.std(0)
        self.assertAlmostEqual(metric["reference"], 100 - 100 * errors.mean(), 3)

    def test_depth_leaves_out_what_was_not_measured(self):
        self.save("d.onnx", "(float[N,1,8,8] x) => (float[N,1,8,8] depth) { depth = Abs(x) }")
        truth = np.full((8, 16, 16), 5.0)
        truth[:, :8] = 0
        np.save("truth.npy", truth)
        x = np.full((8, 1, 8, 8), 4, np.float32)
        metric = hone.accuracy("d.onnx", "d.onnx", data=x, labels="truth.npy", **CPU)["metric"]
        self.assertAlmostEqual(metric["reference"], 80, 4)

    def test_boxes_are_drawn_and_listed(self):
        for name, score in ("m.onnx", 0.9), ("other.onnx", 0):
            rows = f"8, 8, 24, 24, {score}, 1, 0, 0, 4, 4, 0.8, 0, 0, 0, 1, 1, 0, 0"
            self.save(
                name,
                f"""(float[1,3,32,32] x) => (float[1,3,6] y) <float[1,3,6] all = {{{rows}}}> {{
                  zero = ReduceMin<keepdims=0>(x)  y = Add(all, zero) }}""",
            )
        x = np.zeros((1, 3, 32, 32), np.float32)
        x[..., -1, -1] = 1
        (worst,) = hone.accuracy("m.onnx", "other.onnx", data=x, **CPU)["worst_samples"]
        self.assertEqual(worst["reference"], "class 1 (0.90), class 0 (0.80)")
        self.assertEqual(worst["candidate"], "class 0 (0.80)")
        self.assertGreater(picture_in(worst["reference_jpeg"])[16, 8, 0], 200)
        self.assertLess(picture_in(worst["candidate_jpeg"])[16, 8, 0], 30)

    def test_only_the_report_holds_samples_and_no_anonymised_one(self):
        Path("private").mkdir()
        for i in range(8):
            np.save(f"private/patient{i}.npy", self.x[i : i + 1])
        options = {"data": "private", "precision": "fp16"} | CPU
        report = hone.optimize("m.onnx", "out", iterations=2, **options)
        self.assertRegex(report["worst_samples"][0]["reference"], r"class \d \(.*\), then \d")
        hone.optimize("m.onnx", "hidden", iterations=2, anonymize=True, **options)
        files = [path for name in ("out", "hidden", "cache") for path in Path(name).rglob("*.*")]
        holders = {str(path.with_suffix("")) for path in files if b"patient" in path.read_bytes()}
        self.assertEqual(holders, {"out/report"})

    def test_the_pages_headline_says_what_its_figures_hold_for(self):
        hone.optimize("m.onnx", "out", data=self.x, precision=["fp32", "fp16"], iterations=2, **CPU)
        report = json.loads(Path("out/report.json").read_text())
        for row, ms in zip(report["results"], [3, 2], strict=True):
            row |= {"p50_ms": ms, "winner": ms == 2}
        Path("edited.json").write_text(json.dumps(report))
        subprocess.run(
            [PROGRAM, "report", "edited.json", "-o", "r.html"], check=True, capture_output=True
        )
        page = Path("r.html").read_text()
        self.assertRegex(page, r"Batch 1 · 1x32 · budget: .*max error &#60;= 0.02")
        self.assertIn("Speed-up over FP32</dt><dd>1.50×", page)
        self.assertNotIn("n/a", page.partition("<body>")[2])


if __name__ == "__main__":
    unittest.main()
