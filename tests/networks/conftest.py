import warnings

import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper


@pytest.fixture
def write_onnx(tmp_path):
    """Return a function that saves a model from its nodes, input shapes and weight arrays. The output is `y`."""

    def write_model(
        nodes, inputs, weights=None, *, value_info=None, data_type=TensorProto.FLOAT, opset=17, outputs=("y",), **kwargs
    ):
        def make_value_infos(shapes):
            return [helper.make_tensor_value_info(name, data_type, shape) for name, shape in shapes.items()]

        graph = helper.make_graph(
            nodes,
            "net",
            make_value_infos(inputs),
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
            value_info=make_value_infos(value_info or {}),
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("custom", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, **kwargs), tmp_path / "net.onnx")
        return tmp_path / "net.onnx"

    return write_model


@pytest.fixture
def export_onnx(tmp_path):
    """Return a function that exports a torch module without folding its batch normalisation."""

    def export_module(module, example_input, **kwargs):
        with warnings.catch_warnings(action="ignore"):
            path = tmp_path / "exported.onnx"
            torch.onnx.export(
                module.eval(), example_input, path, dynamo=False, do_constant_folding=False, input_names=["x"], **kwargs
            )
        return path

    return export_module
