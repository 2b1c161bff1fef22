"""Count an ONNX file's multiply-adds and activations from its own nodes and shapes, with nothing of the engine."""

import json
import sys
from math import prod
from pathlib import Path

import onnx


def count(file: Path) -> dict[str, int]:
    """For one example. Each node's result is a new tensor, which lives until its last reader has run."""
    model = onnx.load(file)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    weights = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    last_reader = {name: index for index, node in enumerate(graph.node) for name in node.input}
    alive, multiply_adds, activations = {graph.input[0].name}, 0, 0
    for index, node in enumerate(graph.node):
        if node.op_type == "Conv":
            multiply_adds += prod(shapes[node.output[0]]) * prod(weights[node.input[1]][1:])
        elif node.op_type == "MatMul":
            multiply_adds += prod(shapes[node.output[0]]) * shapes[node.input[0]][-1]
        alive.add(node.output[0])
        activations = max(activations, sum(prod(shapes[name]) for name in alive))
        alive = {name for name in alive if last_reader.get(name, -1) > index}
    return {"multiply_adds": multiply_adds, "activations": activations}


if __name__ == "__main__":
    print(json.dumps(count(Path(sys.argv[1]))))
