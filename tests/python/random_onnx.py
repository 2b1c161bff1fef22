"""Write random ONNX classifiers into a folder, with what onnxruntime makes of some examples: FOLDER FIRST END.

A step is drawn with little regard for what fits, and kept if onnxruntime runs it.
"""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

EXAMPLES = 3
STEPS: list[Callable[["Graph"], None]] = []
step = STEPS.append


class Graph:
    """A graph under construction. `x` is its last value, which has the sizes `shape`."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.opset, self.batch = self.pick(7, 9, 10, 11, 13, 13, 17, 17, 18, 19, 20, 21, 22), self.pick("n", "n", 1, 3)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[onnx.TensorProto] = []
        self.form = self.pick(*["first"] * 8, *["last"] * 4, "planes", "vector", "vector")
        sizes = [self.between(5, 9), self.between(5, 9), self.pick(1, 2, 3, 4)]
        sizes = {"planes": [*sizes[:2], 1], "vector": [1, 1, sizes[0]]}.get(self.form, sizes)
        self.examples = self.normal(EXAMPLES, *sizes)
        laid_out = {"first": self.examples.transpose(0, 3, 1, 2), "planes": self.examples[..., 0]}
        self.input = (laid_out | {"vector": self.examples[:, 0, 0]}).get(self.form, self.examples)
        self.x, self.shape = "x", (1 if self.batch == 1 else EXAMPLES, *self.input.shape[1:])
        self.earlier = ["x"]

    def pick(self, *choices: Any) -> Any:  # noqa: ANN401
        return choices[self.between(0, len(choices) - 1)]

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def some(self, count: int, low: int, high: int) -> list[int]:
        return [self.between(low, high) for _ in range(count)]

    def normal(self, *shape: int) -> np.ndarray:
        return np.asarray(self.random.normal(size=shape), np.float32)

    def maybe(self, **attributes: object) -> dict[str, object]:
        return {name: value for name, value in attributes.items() if self.between(0, 1)}

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def then(self, op: str, *others: str, **attributes: object) -> None:
        self.x = self.add(op, self.x, *others, **attributes)

    def constant(self, values: object) -> str:
        """Return a name for `values`, which the file holds in any of the ways that it can."""
        array = np.asarray(values)
        is_float = array.dtype.kind == "f"
        array = array.astype(np.float32) if is_float else array
        way = self.pick("raw", "raw", "listed", "node", "attribute", "cast")
        if way == "attribute" and array.ndim < 2 and array.size and array.dtype != bool and self.opset >= 12:
            name = f"value_{'float' if is_float else 'int'}{'s' * array.ndim}"
            return self.add("Constant", **{name: array.tolist()})
        name = f"c{len(self.tensors)}"
        tensor = numpy_helper.from_array(array.astype(np.float64) if way == "cast" and is_float else array, name)
        if way == "node":
            return self.add("Constant", value=tensor)
        listed = helper.make_tensor(name, tensor.data_type, array.shape, array.ravel())
        self.tensors.append(listed if way == "listed" else tensor)
        return self.add("Cast", name, to=TensorProto.FLOAT) if tensor.data_type == TensorProto.DOUBLE else name

    def with_axes(self, op: str, axes: list[int], since: int, **attributes: object) -> None:
        if self.opset >= since:
            self.then(op, self.constant(axes), **attributes)
        else:
            self.then(op, axes=axes, **attributes)

    def axis(self) -> int:
        return self.between(-len(self.shape), len(self.shape) - 1)

    def window(self, kernel: list[int], is_conv: bool = False) -> dict[str, object]:
        pads = [self.between(0, side - 1 + is_conv) for side in kernel * 2]
        padding = self.pick({}, {"pads": pads}, {"pads": pads}, {"auto_pad": "NOTSET", "pads": pads}, None)
        if padding is None:
            padding = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        dilations = self.pick(*[{}] * 12, {"dilations": [1, 1]}, {"dilations": [1, 2]})
        return padding | dilations | self.maybe(strides=self.some(2, 1, 3))

    def model(self) -> onnx.ModelProto:
        port = helper.make_tensor_value_info
        ends = [port("x", TensorProto.FLOAT, [self.batch, *self.input.shape[1:]])], [port(self.x, 1, None)]
        graph = helper.make_graph(self.nodes, "random", *ends, self.tensors)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def run(self) -> list[np.ndarray]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(self.model().SerializeToString(), options)
        return [session.run(None, {"x": part})[0] for part in np.split(self.input, EXAMPLES if self.batch == 1 else 1)]

    def attempt(self, change: Callable[["Graph"], None]) -> bool:
        before = len(self.nodes), len(self.tensors), self.x
        try:
            change(self)
            result = self.run()[0]
            if self.x != before[2] and 0 < result.size < 5_000 and 1e-3 < np.abs(result).max() < 100:
                self.shape = result.shape
                self.earlier.append(self.x)
                return True
        except Exception:  # onnxruntime's errors share no other base.
            pass
        del self.nodes[before[0] :], self.tensors[before[1] :]
        self.x = before[2]
        return False


def conv(g: Graph) -> None:
    kernel, inputs = g.some(2, 1, 3), g.shape[1]
    groups = g.pick(1, *(size for size in range(1, inputs + 1) if inputs % size == 0))
    weight = g.normal(groups * g.between(1, 3), inputs // groups, *kernel)
    tensors = [weight / math.sqrt(weight[0].size), g.normal(len(weight))][: g.between(1, 2)]
    g.then("Conv", *map(g.constant, tensors), group=groups, **g.window(kernel, True), **g.maybe(kernel_shape=kernel))


def pool(g: Graph) -> None:
    op, kernel = g.pick("MaxPool", "AveragePool", "AveragePool"), g.some(2, 1, 3)
    own = {"storage_order" if op == "MaxPool" else "count_include_pad": g.pick(0, 1, 1)}
    g.then(op, kernel_shape=kernel, **g.window(kernel), **g.maybe(ceil_mode=g.pick(0, 1, 1, 1)), **own)


def linear(g: Graph, outputs: int | None = None) -> None:
    outputs = outputs or g.between(1, 6)
    weight = g.normal(g.shape[-1], outputs) / math.sqrt(g.shape[-1])
    if len(g.shape) != 2 or g.between(0, 2) == 0:
        return g.then("MatMul", g.constant(weight))
    turned, bias = g.between(0, 1), g.pick(*[[outputs]] * 4, [1, outputs], [1], [], [g.shape[0], 1], None)
    tensors = [weight.T if turned else weight, *([] if bias is None else [g.normal(*bias)])]
    return g.then("Gemm", *map(g.constant, tensors), transB=turned, **g.maybe(alpha=0.7, beta=-1.5, transA=0))


STEPS += [conv, conv, conv, pool, pool, linear]


@step
def activation(g: Graph) -> None:
    own = {
        "LeakyRelu": g.maybe(alpha=0.3),
        "HardSigmoid": g.maybe(alpha=0.3, beta=0.4),
        "Gelu": g.maybe(approximate=g.pick("none", "tanh", "tanh")),
    }
    op = g.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "Identity", "Gelu", *own)
    g.then(op, **own.get(op, {}))


@step
def clip(g: Graph) -> None:
    if g.opset < 11:
        return g.then("Clip", **g.maybe(min=-0.4, max=0.7))
    return g.then("Clip", *[g.pick("", bound, bound) and g.constant(bound) for bound in (-0.4, 0.7)])


@step
def written_gelu(g: Graph) -> None:
    x, number = g.x, g.constant
    if g.between(0, 3) == 0:
        cube = g.add("Mul", g.add("Pow", x, number(3.0)), number(0.044715))
        curve = g.add("Tanh", g.add("Mul", number(0.79788), g.add("Add", x, cube)))
    else:
        op, by = g.pick(("Div", 2**0.5), ("Mul", 0.7071), ("Div", None))
        curve = g.add("Erf", g.add(op, x, number(by) if by else g.add("Sqrt", number(2.0))))
    gate = g.add("Add", *g.pick(list, reversed)([curve, number(g.pick(1.0, 1.0, 0.3))]))
    first, second, third = g.random.permutation([x, gate, number(0.5)]).tolist()
    g.x = g.add("Mul", g.add("Mul", first, second), third)


@step
def norm(g: Graph) -> None:
    op, channels = g.pick("Batch", "Batch", "Instance", "Group", "Layer", "Layer") + "Normalization", g.shape[1]
    attributes: dict[str, Any] = {"epsilon": g.pick(0.05, 0.3)}
    tensors = [g.normal(channels), g.normal(channels)]
    if op.startswith("Batch"):
        tensors += [g.normal(channels), np.abs(g.normal(channels)) + 0.5]
        attributes = g.maybe(momentum=0.8, **attributes) | g.pick(*[{}] * 8, {"training_mode": 1}, {"spatial": 0})
    elif op.startswith("Group"):
        attributes["num_groups"] = groups = g.pick(1, 2, channels)
        tensors = [tensor[: channels if g.opset >= 21 else groups] for tensor in tensors]
    elif op.startswith("Layer"):
        attributes |= g.pick({}, {}, {"axis": g.axis()})
        tensors = [g.normal(*g.shape[attributes.get("axis", -1) :]) for _ in range(g.between(1, 2))]
    g.then(op, *map(g.constant, tensors), **attributes)


@step
def written_norm(g: Graph) -> None:
    x, axes = g.x, g.pick([-1], [1], [1, 2, 3], [g.axis()])
    g.with_axes("ReduceMean", axes, 18)
    centred = g.add("Sub", x, g.x)
    g.x = g.add("Mul", centred, centred) if g.between(0, 1) else g.add("Pow", centred, g.constant(2.0))
    g.with_axes("ReduceMean", axes, 18)
    g.x = g.add("Div", centred, g.add("Sqrt", g.add("Add", g.x, g.constant(0.1))))


def with_constant(g: Graph) -> None:
    sizes = [g.pick(1, size) for size in g.shape[g.between(0, len(g.shape)) :]]
    sizes = g.pick(*[[1] * (len(sizes) == len(g.shape)) + sizes[len(sizes) == len(g.shape) :]] * 8, sizes, [1] * 5)
    values = g.normal(*sizes)
    other = g.constant(values + np.sign(values))
    if g.between(0, 5) == 0:
        other = g.add("Cast", g.add("Cast", other, to=g.pick(6, 7, 7, 9, 10, 3)), to=TensorProto.FLOAT)
    g.x = g.add(g.pick("Add", "Add", "Sub", "Mul", "Div"), *g.pick(list, list, list, reversed)([g.x, other]))


def join(g: Graph) -> None:
    x = g.x
    if g.between(0, 1):
        g.pick(mean, activation)(g)
    other = g.pick(*g.earlier[-4:]) if g.x == x else x
    g.x = g.add(g.pick("Add", "Add", "Sub", "Mul"), *g.pick(list, reversed)([g.x, other]))


def mean(g: Graph) -> None:
    if g.between(0, 1):
        return g.then(g.pick("GlobalAveragePool", "GlobalMaxPool"))
    axes = g.pick([2, 3], [2, 3], [-1, -2], [1, 2], [g.axis()])
    return g.with_axes("ReduceMean", axes, 18, **g.maybe(keepdims=g.between(0, 1)))


STEPS += [with_constant, with_constant, join, join, mean]


@step
def concatenate(g: Graph) -> None:
    axis = g.pick(1, 1, 1, -1, g.between(0, len(g.shape) - 1))
    g.then("Concat", *[g.add("Tanh", g.x) for _ in range(g.between(0, 2))], axis=axis)


@step
def pad(g: Graph) -> None:
    top, left, bottom, right = g.some(4, g.pick(0, 0, 0, -1), 2)
    pads = g.pick(*[[0, 0, top, left, 0, 0, bottom, right]] * 3, [0, top, left, 0, 0, bottom, right, 0])
    mode, value = g.pick(*[{}] * 5, {"mode": "constant"}, {"mode": "edge"}), g.pick(*[0.0] * 6, 1.0)
    if g.opset < 11:
        return g.then("Pad", pads=pads, value=value, **mode)
    return g.then("Pad", g.constant(pads), g.constant(value), **mode)


@step
def transpose(g: Graph) -> None:
    order = g.pick([0, 2, 3, 1], [0, 2, 3, 1], [0, 3, 1, 2], g.random.permutation(len(g.shape)).tolist())
    g.then("Transpose", perm=order)


@step
def there_and_back(g: Graph) -> None:
    """Do something to channels that are last, or to groups of them."""
    if g.between(0, 2):
        g.then("Transpose", perm=[0, 2, 3, 1])
        g.shape, before = tuple(g.shape[axis] for axis in (0, 2, 3, 1)), g.shape
        g.pick(linear, norm, written_norm, with_constant)(g)
        g.shape = before
        return g.then("Transpose", perm=[0, 3, 1, 2])
    shape, groups = g.add("Shape", g.x), g.pick(1, 2, g.shape[1], g.shape[2])
    g.then("Reshape", g.constant([0, groups, -1]))
    g.then("InstanceNormalization", g.constant(g.normal(groups)), g.constant(g.normal(groups)), epsilon=0.1)
    return g.then("Reshape", shape)


def flatten(g: Graph) -> None:
    length, way = math.prod(g.shape[1:]), g.between(0, 4)
    if way == 0:
        return g.then("Flatten", **g.maybe(axis=1))
    if way < 3:
        wanted = g.pick([0, -1], [-1, length], [g.shape[0] if g.batch != "n" else 0, length])
        return g.then("Reshape", g.constant(wanted))
    if way == 3:
        batch = g.add("Gather", g.add("Shape", g.x), g.constant([g.pick(0, -len(g.shape))]))
    elif g.opset < 10:
        batch = g.add("Slice", g.add("Shape", g.x), starts=[0], ends=[1])
    else:
        batch = g.add("Slice", g.add("Shape", g.x), *map(g.constant, ([0], [1], [0], [g.pick(1, 1, 1, 2)])))
    return g.then("Reshape", g.add("Concat", batch, g.constant([-1]), axis=0), **g.maybe(allowzero=1))


@step
def reshape(g: Graph) -> None:
    way = g.between(0, 5)
    if way == 0:
        g.then("Reshape", g.constant([g.pick(0, 0, -1, 2, 3, 4), *g.some(g.between(0, 2), 1, 4), -1]))
    elif way == 1:
        g.then("Flatten", axis=g.axis())
    elif way == 2:
        g.then("Squeeze")
    elif way == 3:
        flatten(g)
    else:
        g.with_axes(g.pick("Squeeze", "Unsqueeze"), g.pick([2, 3], [-1], [g.axis()]), 13)


@step
def odd(g: Graph) -> None:
    way = g.between(0, 3)
    if way == 0:
        g.then("Cast", to=g.pick(1, 11, 11, 10, 6, 9))
        g.then("Cast", to=TensorProto.FLOAT)
    elif way == 1:
        g.then("Softmax", axis=g.axis())
    elif g.opset < 12:
        g.then("Dropout", ratio=0.4)
    else:
        g.then("Dropout", g.constant(0.4), g.constant(g.pick(False, False, True)))


def classifier(seed: int) -> tuple[Graph, str] | None:
    """Return a graph, and the name of what its last node makes of logits."""
    g = Graph(seed)
    if g.form == "last" and g.between(0, 3):
        g.attempt(lambda g: g.then("Transpose", perm=[0, 3, 1, 2]))
    elif g.form == "last":
        g.attempt(lambda g: g.then("Flatten"))
    usual = [conv, conv, conv, pool, pool, activation, activation, norm, norm, written_gelu, clip, with_constant, join]
    steps = g.between(1, 5)
    for _ in range(40):
        steps -= steps > 0 and g.attempt(g.pick(*(usual if g.between(0, 3) else STEPS)))
    if len(g.shape) == 4 and g.between(0, 3) == 0:
        g.attempt(lambda g: g.then("Transpose", perm=[0, 2, 3, 1]))
    if len(g.shape) > 2 and not any(g.attempt(flatten) for _ in range(5)):
        return None
    g.attempt(g.pick(norm, with_constant, activation, lambda g: None))
    classes, ending = g.pick(1, 2, 2, 3, 3, 5), g.pick("Identity", "Identity", "Sigmoid", "Softmax", "LogSoftmax")
    if not any(g.attempt(lambda g: linear(g, classes)) for _ in range(3)):
        return None
    axis = g.pick({}, {}, {"axis": 1}, {"axis": 1}, {"axis": -1}, {"axis": -1}, {"axis": 0}) if "max" in ending else {}
    if not g.attempt(lambda g: g.then(ending, **axis)):
        return None
    if classes == 1:
        g.attempt(lambda g: g.with_axes("Squeeze", [1], 13))
    return g, ending


for seed in range(int(sys.argv[2]), int(sys.argv[3])):
    if (found := classifier(seed)) is not None:
        g, ending = found
        onnx.save(g.model(), Path(sys.argv[1], f"{seed}.onnx"))
        case = {
            "shape": dict(zip(("height", "width", "channels"), g.examples.shape[1:], strict=True)),
            "examples": g.examples.ravel().tolist(),
            "outputs": np.ravel(g.run()).tolist(),
            "ending": ending,
            "uses": [
                f"{node.op_type}{name}" for node in g.nodes for name in ["", *(f".{a.name}" for a in node.attribute)]
            ],
        }
        Path(sys.argv[1], f"{seed}.json").write_text(json.dumps(case))
