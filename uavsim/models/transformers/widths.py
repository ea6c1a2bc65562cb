"""The sizes of weights, activations and cached keys: number formats, and what a `config.json` says about them."""

import math
from dataclasses import dataclass

from uavsim.errors import InputError, add_error_context
from uavsim.models.transformers.config_table import ConfigTable

_DTYPE_BITS = {"float64": 64, "float32": 32, "float16": 16, "bfloat16": 16}
# ggml's block formats, as the bytes of a block with its scales, and the values in it.
_BLOCK_FORMATS = {
    "q4_0": (18, 32),
    "q4_1": (20, 32),
    "q5_0": (22, 32),
    "q5_1": (24, 32),
    "q8_0": (34, 32),
    "q2_k": (84, 256),
    "q3_k": (110, 256),
    "q4_k": (144, 256),
    "q5_k": (176, 256),
    "q6_k": (210, 256),
}
FORMAT_BITS = frozendict[str, float](
    _DTYPE_BITS
    | {"fp32": 32, "f32": 32, "fp16": 16, "f16": 16, "bf16": 16, "fp8": 8, "int8": 8, "int4": 4}
    | {name: 8 * block_bytes / value_count for name, (block_bytes, value_count) in _BLOCK_FORMATS.items()}
)
_MAX_GROUP_SIZE = 2**20
_MODULE_SELECTION_KEYS = (
    "lm_head",
    "dynamic",
    "modules_in_block_to_quantize",
    "modules_to_not_convert",
    "llm_int8_skip_modules",
)


@dataclass(frozen=True)
class ValueWidths:
    """Mean bits per value, with scales. `matrix_bits` is for the blocks' matrices, `other_bits` for other weights."""

    matrix_bits: float
    other_bits: float
    activation_bits: float
    kv_bits: float

    def compute_weight_bytes(self, matrix_parameters: int, other_parameters: int) -> int:
        """Return the size of that many parameters in the blocks' matrices, and elsewhere."""
        return math.ceil((matrix_parameters * self.matrix_bits + other_parameters * self.other_bits) / 8)


def resolve_widths(
    config: ConfigTable, weight_bits: float | None, activation_bits: float | None, kv_bits: float | None
) -> ValueWidths:
    """Return the given widths, and for each None that of `config`. `weight_bits` applies to all parameters."""
    return ValueWidths(
        matrix_bits=weight_bits or _read_quantized_bits(config) or _read_dtype_bits(config),
        other_bits=weight_bits or _read_dtype_bits(config),
        activation_bits=activation_bits or _read_dtype_bits(config),
        kv_bits=kv_bits or _read_dtype_bits(config),
    )


def _read_dtype_bits(config: ConfigTable) -> int:
    key = "torch_dtype" if config.get("dtype") is None else "dtype"
    dtype = "float32" if config.get(key) is None else str(config[key]).lower().removeprefix("torch.")
    if dtype not in _DTYPE_BITS:
        hint = f"Choose from {', '.join(_DTYPE_BITS)}, or set weight_width, activation_width and kv_width."
        raise InputError(f"{config.format_value(key)} is not a known data type. {hint}", key)
    return _DTYPE_BITS[dtype]


def _read_quantized_bits(config: ConfigTable) -> float | None:
    """Return the width of the blocks' matrices, or None if they are not quantised. MLX's key is `quantization`."""
    for key in ("quantization_config", "quantization", "compression_config"):
        if table := config.get_table(key):
            with add_error_context(key):
                return _compute_quantized_bits(table)
    return None


def _compute_quantized_bits(table: ConfigTable) -> float:
    hint = 'Set weight_width to the mean size of a weight, as in "4.5 bit".'
    for key in _MODULE_SELECTION_KEYS:
        if table.get(key) and table[key] != ["lm_head"]:
            raise InputError(f"selects the quantised modules, which is not supported. {hint}", key)
    method = str(table.get("quant_method")).lower()
    if method in ("gptq", "awq"):  # each group has a 16-bit scale and a zero point
        bits = table.get_count("bits", 8)
        if table.get("group_size") == -1:  # one group per row
            return bits
        return bits + (16 + bits) / table.get_count("group_size", _MAX_GROUP_SIZE, 128)
    if method == "bitsandbytes" and table.get_flag("load_in_4bit"):  # 64 values share a scale, as do 256 8-bit scales
        return 4 + (8 + 32 / 256 if table.get_flag("bnb_4bit_use_double_quant") else 32) / 64
    if method == "fp8" or (method == "bitsandbytes" and table.get_flag("load_in_8bit")):
        return 8
    raise InputError(
        f"the size of a weight under {table.format_value('quant_method')} is unknown. {hint}", "quant_method"
    )
