"""Quantises an export of batch 1 to int8, and writes inputs.bin and expected.txt for checking a device against it.

python quantize.py model.onnx examples.npy int8.onnx
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static


class Examples(CalibrationDataReader):
    def __init__(self, examples: np.ndarray) -> None:
        self.batches = ({"input": example[None]} for example in examples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantize(model: Path, examples: np.ndarray, out: Path) -> None:
    """The convolutions get integer weights and arithmetic. `examples` show the range of each tensor."""
    quantize_static(
        model,
        out,
        Examples(examples),
        quant_format=QuantFormat.QOperator,
        op_types_to_quantize=["Conv", "Relu", "MaxPool"],
        per_channel=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )


def answers(model: Path, examples: np.ndarray) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    # Without it, sums of int8 overflow on an x86 CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    return np.array([session.run(None, {"input": example[None]})[0].argmax() for example in examples])


def main(model: Path, file: Path, out: Path) -> None:
    examples = np.load(file).astype(np.float32)
    quantize(model, examples, out)
    expected = answers(out, examples)
    print(f"int8 gives the answer of float32 for {(expected == answers(model, examples)).mean():.1%} of the examples")
    examples.tofile("inputs.bin")
    np.savetxt("expected.txt", expected, fmt="%d")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
