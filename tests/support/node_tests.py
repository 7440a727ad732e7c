"""Reading and running the node tests that the onnx package ships."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def node_tests():
    """Their folders. Ends with a skip if there are none."""
    shipped = Path(onnx.__file__).parent / "backend/test/data/node"
    folders = sorted(Path(os.environ.get("HONE_NODE_TESTS", shipped)).glob("test_*"))
    if not folders:
        print("skipped: this onnx package ships no node tests; 1.22 does")
        sys.exit(77)
    return folders


def tensors(folder, kind):
    data = folder / "test_data_set_0"
    count = len(list(data.glob(f"{kind}_*.pb")))
    return [onnx.load_tensor(data / f"{kind}_{i}.pb") for i in range(count)]


def case_of(model, folder):
    """The inputs by name and the expected outputs, or None unless all are tensors."""
    if not all(x.type.HasField("tensor_type") for x in (*model.graph.input, *model.graph.output)):
        return None
    given = zip(model.graph.input, tensors(folder, "input"), strict=True)
    inputs = {x.name: onnx.numpy_helper.to_array(tensor) for x, tensor in given}
    return inputs, [onnx.numpy_helper.to_array(tensor) for tensor in tensors(folder, "output")]


def problem_of(model, inputs, expected, options=None):
    """What is wrong with the model's results, or None."""
    options = options or onnxruntime.SessionOptions()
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
        return repr(error)[:400]
    return None
