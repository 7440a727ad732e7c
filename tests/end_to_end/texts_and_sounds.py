"""Texts and sounds become the inputs that the model's own program would give it."""

import json
import subprocess
import sys
import unittest
from pathlib import Path

from support.package import PROGRAM, PackageTest, hone, np

try:
    import soundfile
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "good", "bad", "film", "café", ","]


class InputsTest(PackageTest):
    def echo(self, *inputs):
        """Saves a model that returns each of its inputs."""
        names = [entry.split()[-1] for entry in inputs]
        nodes = " ".join(f"{name}_out = Identity({name})" for name in names)
        outputs = ", ".join(f"{entry}_out" for entry in inputs)
        self.save("m.onnx", f"({', '.join(inputs)}) => ({outputs}) {{ {nodes} }}")

    def command(self, *words, status=0):
        done = subprocess.run([PROGRAM, *words, "--backend", "ort"], capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr

    def inputs_from(self, name, *flags):
        self.command("run", "m.onnx", "--inputs", name, "-o", "o.npz", *flags)
        return {key.removesuffix("_out"): value for key, value in np.load("o.npz").items()}

    def refusal(self, name, *flags):
        return self.command("run", "m.onnx", "--inputs", name, *flags, status=2)


class Texts(InputsTest):
    def setUp(self):
        super().setUp()
        tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        tokenizer.enable_padding(length=128)
        tokenizer.save("tokenizer.json")
        self.encoder("sequence")

    def encoder(self, length):
        names = "input_ids", "attention_mask", "token_type_ids"
        self.echo(*(f"int64[batch,{length}] {name}" for name in names))

    def test_files_as_people_save_them_give_the_same_tokens(self):
        for name, contents in {
            "plain.txt": "a good, café\n",
            "notepad.TXT": "\ufeff\r\na good, café \r\n\r\n",
            "sheet.csv": '\ufeffLabel,Text\r\n1,"a good, café"\r\n,\r\n',
            "glue.tsv": "sentence\tlabel\na good, café\t1\n",
        }.items():
            Path(name).write_bytes(contents.encode())
            self.assertEqual(self.inputs_from(name)["input_ids"].tolist(), [[2, 4, 5, 9, 8, 3]])

    def test_a_pair_gets_its_types_and_a_fixed_length_its_padding(self):
        self.encoder(7)
        Path("pairs.tsv").write_text("sentence1\tsentence2\ngood\tbad\n")
        found = {key: value[0].tolist() for key, value in self.inputs_from("pairs.tsv").items()}
        self.assertEqual(found["input_ids"], [2, 5, 3, 6, 3, 0, 0])
        self.assertEqual(found["token_type_ids"], [0, 0, 0, 1, 1, 0, 0])
        self.assertEqual(found["attention_mask"], [1, 1, 1, 1, 1, 0, 0])

    def test_a_long_sample_is_cut_and_keeps_its_last_marker_and_a_runs_text_is_whole(self):
        Path("long.txt").write_text("a " * 100)
        Path("tokenizer_config.json").write_text('{"model_max_length": 4}')
        seen = []

        def note(outputs, _):
            seen.append(outputs[0]["input_ids_out"].tolist())
            return 100

        hone.accuracy("m.onnx", "m.onnx", data="long.txt", metric=note, backend="ort")
        self.assertEqual(seen[0], [[2, 4, 4, 3]])
        self.assertEqual(self.inputs_from("long.txt")["input_ids"].shape, (1, 102))
        self.encoder(7)
        self.assertIn("1x102", self.refusal("long.txt"))

    def test_a_decoder_gets_positions_and_an_empty_past(self):
        past = "float[batch,2,past,4] past_key"
        self.echo("int32[batch,new] input_ids", "int64[batch,new] position_ids", past)
        Path("one.txt").write_text("film")
        found = self.inputs_from("one.txt")
        self.assertEqual(found["position_ids"].tolist(), [[0, 1, 2]])
        self.assertEqual(found["past_key"].shape, (1, 2, 0, 4))

    def test_labels_come_from_the_same_table_or_from_folders(self):
        # Class 1 wins where the text holds "good", and class 0 where it holds "bad".
        table = ", ".join(f"{int(word == 'bad')}, {int(word == 'good')}" for word in WORDS)
        self.save(
            "m.onnx",
            f"""(int64[batch,sequence] input_ids) => (float[batch,2] logits)
            <float[10,2] table = {{{table}}}> {{
              rows = Gather(table, input_ids)  logits = ReduceMax<axes=[1], keepdims=0>(rows) }}""",
        )
        texts = [("a " * i + ["bad", "good"][i % 2], i % 2 if i else 1) for i in range(40)]
        Path("all.tsv").write_text("text\tlabel\n" + "".join(f"{t}\t{c}\n" for t, c in texts))
        for i, (text, label) in enumerate(texts):
            Path(f"reviews/{label}").mkdir(parents=True, exist_ok=True)
            Path(f"reviews/{label}/{i}.txt").write_text(text.replace(" ", "\n"))
        for data in "all.tsv", "reviews":
            report = hone.accuracy("m.onnx", "m.onnx", data=data, labels=data, backend="ort")
            self.assertEqual(report["metric"]["reference"], 97.5, data)

    def test_texts_are_fitted_to_the_profile_and_an_engine_takes_a_named_tokenizer(self):
        Path("many.txt").write_text("a\n" + "good " * 50 + "\n")
        Path("out").mkdir()
        flags = ["--data", "many.txt", "--dim", "sequence=5:8:16"]
        self.command("build", "m.onnx", "-o", "out/m.engine", *flags)
        timing = ["benchmark", "out/m.engine", "--data", "many.txt", "--iterations", "2"]
        self.assertIn("--tokenizer", self.command(*timing, status=2))
        self.command(*timing, "--tokenizer", ".")

    def test_what_cannot_be_read_is_named(self):
        for name, contents, words in [
            ("wide.txt", "a film".encode("utf-16"), "not in UTF-8"),
            ("bare.csv", b"a film,1\n", "no column of texts"),
            ("loose.csv", b"text,label\ngood, bad,1\n", "line 2"),
            ("two.txt", b"good\nbad\n", "holds 2 texts"),
            ("blank.txt", b"\n", "no samples"),
        ]:
            Path(name).write_bytes(contents)
            self.assertIn(words, self.refusal(name))
        self.echo("int64[1,n] input_ids", "float[1,256] style")
        self.assertIn("'style'", self.refusal("two.txt"))


def tone(rate, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * 1000 * np.arange(int(rate * seconds)) / rate)


class Sounds(InputsTest):
    def setUp(self):
        super().setUp()
        self.echo("float[batch,samples] audio")
        soundfile.write("tone.wav", tone(16000), 16000, "FLOAT")

    def configure(self, **entries):
        Path("preprocessor_config.json").write_text(json.dumps({"sampling_rate": 16000} | entries))

    def test_every_form_gives_the_same_wave(self):
        stereo = np.stack([1.5 * tone(44100), 0.5 * tone(44100)], 1)
        for name, wave, rate, form in [
            ("short.wav", tone(16000), 16000, "PCM_16"),
            ("deep.FLAC", tone(16000), 16000, "PCM_24"),
            ("disc.wav", stereo, 44100, "PCM_16"),
            ("phone.flac", tone(8000), 8000, "PCM_16"),
        ]:
            soundfile.write(name, wave, rate, form)
            found = self.inputs_from(name, "--sample-rate", "16000")["audio"]
            self.assertEqual(found.shape, (1, 8000))
            np.testing.assert_allclose(found[0, 400:-400], tone(16000)[400:-400], atol=1e-3)

    def test_a_wave_is_standardized_before_it_is_padded(self):
        self.configure(do_normalize=True, feature_size=1)
        self.echo("float[1,9000] audio", "int64[1,9000] attention_mask", "int64[1] length")
        found = self.inputs_from("tone.wav")
        np.testing.assert_allclose(found["audio"][0, :8000], tone(16000) * 8**0.5, atol=1e-4)
        self.assertFalse(found["audio"][0, 8000:].any())
        self.assertEqual((found["attention_mask"].sum(), found["length"][0]), (8000, 8000))

    def test_whisper_gets_its_spectrogram(self):
        sizes = {"feature_size": 80, "n_fft": 400, "hop_length": 160, "chunk_length": 1}
        self.configure(feature_extractor_type="WhisperFeatureExtractor", **sizes)
        self.echo("float[batch,80,100] features")
        found = self.inputs_from("tone.wav")["features"][0]
        # As transformers 4.57 computes them: the bands about 1 kHz, the first frame, and silence.
        np.testing.assert_allclose(
            found[24:29, 20], [1.1422, 1.3411, 1.4397, 1.2833, -0.5603], atol=1e-3
        )
        np.testing.assert_allclose(found[[0, 79], 0], [0.7997, 0.0989], atol=1e-3)
        np.testing.assert_allclose(found[:, 60:], found.max() - 2, atol=1e-6)

    def test_a_folder_is_a_data_set(self):
        Path("clips").mkdir()
        for i in range(3):
            soundfile.write(f"clips/{i}.flac", tone(16000, 0.1 + i / 10), 16000)
        Path("clips/transcripts.txt").write_text("a tone")
        report = hone.build("m.onnx", "m.engine", backend="ort", data="clips", sample_rate=16000)
        self.assertEqual(report["verification"]["samples"], 3)

    def test_what_cannot_be_read_is_named(self):
        self.assertIn("--sample-rate", self.refusal("tone.wav"))
        self.configure(feature_extractor_type="ASTFeatureExtractor", num_mel_bins=128)
        self.assertIn("ASTFeatureExtractor", self.refusal("tone.wav"))
        self.configure()
        self.echo("float[1,4000] audio")
        self.assertIn("lasts 0.5 s, and the model takes 0.2 s", self.refusal("tone.wav"))
        Path("memo.m4a").write_bytes(b"\0\0\0\x18ftypM4A " * 9)
        self.assertIn("WAV or FLAC", self.refusal("memo.m4a"))


if __name__ == "__main__":
    unittest.main()
