"""ONNX's node tests survive import, simplification and export.

Each test that ONNX Runtime passes must pass again after `hone convert`: once as it is, and once
with its inputs made constants, so that Hone folds it. Every other test must stay valid.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

try:
    import numpy as np
    import onnx
    import onnxruntime
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

onnxruntime.set_default_logger_severity(4)


def tensors(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [onnx.load_tensor(folder / f"{kind}_{i}.pb") for i in range(count)]


def problem_of(model, inputs, expected):
    """What is wrong with the model's results, or None."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        results = session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})
        for actual, wanted in zip(results, expected, strict=True):
            assert actual.dtype == wanted.dtype and actual.shape == wanted.shape
            if wanted.dtype.kind == "f":
                loose = wanted.dtype == np.float16
                np.testing.assert_allclose(
                    actual, wanted, rtol=1e-2 if loose else 1e-3, atol=1e-3 if loose else 1e-6
                )
            else:
                np.testing.assert_array_equal(actual, wanted)
    except Exception as error:
        return repr(error)[:300]
    return None


def convert(hone, model):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder) / "in.onnx", Path(folder) / "out.onnx"
        onnx.save(model, source)
        done = subprocess.run(
            [hone, "convert", source, "-o", target, "--no-verify"], capture_output=True, text=True
        )
        assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr[:300]}"
        converted = onnx.load(target)
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError:
        return converted
    onnx.checker.check_model(converted, full_check=True)
    return converted


def check(hone, folder):
    model = onnx.load(folder / "model.onnx")
    data = folder / "test_data_set_0"
    if model.opset_import[0].version < 9 and any(n.op_type == "Scan" for n in model.graph.node):
        return "before opset 9"
    try:
        converted = convert(hone, model)
        if not all(
            x.type.HasField("tensor_type") for x in (*model.graph.input, *model.graph.output)
        ):
            return "valid"
        given = tensors(data, "input")
        inputs = {
            x.name: onnx.numpy_helper.to_array(t)
            for x, t in zip(model.graph.input, given, strict=True)
        }
        expected = [onnx.numpy_helper.to_array(t) for t in tensors(data, "output")]
        if problem_of(model, inputs, expected):
            return "valid"
        assert not (problem := problem_of(converted, inputs, expected)), problem
        for value, tensor in zip(model.graph.input, given, strict=True):
            tensor.name = value.name
            model.graph.initializer.append(tensor)
        assert not (problem := problem_of(convert(hone, model), {}, expected)), (
            f"as constants: {problem}"
        )
    except Exception as error:
        print(f"{folder.name}: {str(error)[:400]}")
        return "failed"
    return "equal"


if __name__ == "__main__":
    folders = sorted((Path(onnx.__file__).parent / "backend/test/data/node").glob("test_*"))
    if not folders:
        print("skipped: this onnx package ships no node tests; 1.22 does")
        sys.exit(77)
    with ProcessPoolExecutor() as pool:
        counts = Counter(pool.map(partial(check, sys.argv[1]), folders, chunksize=16))
    print(f"{len(folders)} node tests: {dict(counts)}")
    sys.exit(1 if counts["failed"] or counts["equal"] < len(folders) // 2 else 0)
