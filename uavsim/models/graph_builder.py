"""A builder for the graphs of convolutional networks, whose tensors have the shape (1, channels, side, side)."""

from collections import Counter

from uavsim.arrays import Shape
from uavsim.errors import InputError
from uavsim.models.geometry.access import ADD, UNKNOWN, Access, AccessKind
from uavsim.models.geometry.layers import Window
from uavsim.models.graph import Graph, Tensor, Weight

_ALONG_CHANNELS = Access.from_axes(4, 1)


class GraphBuilder:
    """Builds a graph on a square `input_image`. Activation functions are omitted, because they have no MACs."""

    def __init__(self, channel_count: int, side_pixels: int) -> None:
        self.input_image = Tensor((1, channel_count, side_pixels, side_pixels))
        self.graph = Graph(inputs=[self.input_image])
        self._operator_counts: Counter[str] = Counter()

    def add_conv(
        self,
        x: Tensor,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        padding: int | None = None,
        groups: int = 1,
        batch_norm: bool = False,
    ) -> Tensor:
        """Add a convolution. `padding` defaults to `kernel_size // 2`. With `batch_norm`, there is no bias."""
        side_px, access = _apply_window(
            x, Window(kernel_size, stride, kernel_size // 2 if padding is None else padding)
        )
        kernel_weight = Weight(kernel_size**2 * x.shape[1] // groups * out_channels)
        norm_weights = [Weight(2 * out_channels), Weight(2 * out_channels, is_parameter=False)]
        weights = [kernel_weight, *norm_weights] if batch_norm else [kernel_weight, Weight(out_channels)]
        macs = kernel_weight.element_count * side_px**2
        return self.add_operation("conv", [x], (1, out_channels, side_px, side_px), macs, *weights, access=access)

    def add_dense(self, x: Tensor, *layer_widths: int) -> Tensor:
        for width in layer_widths:
            macs = x.element_count * width
            access = Access.from_axes(len(x.shape), *range(1, len(x.shape)), kind=AccessKind.DENSE)
            x = self.add_operation("dense", [x], (1, width), macs, Weight((x.element_count + 1) * width), access=access)
        return x

    def add_pool(self, x: Tensor, kernel_size: int, stride: int = 2, padding: int = 0) -> Tensor:
        side_px, access = _apply_window(x, Window(kernel_size, stride, padding))
        return self.add_operation("pool", [x], (*x.shape[:2], side_px, side_px), access=access)

    def add_global_pool(self, x: Tensor) -> Tensor:
        return self.add_operation("global_pool", [x], (*x.shape[:2], 1, 1))

    def add_space_to_depth(self, x: Tensor) -> Tensor:
        """Move each block of 2 × 2 positions into the channels."""
        side_px, access = _apply_window(x, Window(2, 2))
        return self.add_operation("space_to_depth", [x], (1, 4 * x.shape[1], side_px, side_px), access=access)

    def add_resize(self, x: Tensor, side_px: int) -> Tensor:
        shape = (*x.shape[:2], side_px, side_px)
        return self.add_operation("resize", [x], shape, access=Access.from_resize(x.shape, shape))

    def add_sum(self, x: Tensor, y: Tensor) -> Tensor:
        return self.add_operation("add", [x, y], x.shape, access=ADD)

    def add_concat(self, *inputs: Tensor) -> Tensor:
        shape = (1, sum(x.shape[1] for x in inputs), *inputs[0].shape[2:])
        return self.add_operation("concat", list(inputs), shape, access=_ALONG_CHANNELS)

    def split_channels(self, x: Tensor) -> list[Tensor]:
        outputs = [Tensor((1, x.shape[1] // 2, *x.shape[2:])) for _ in range(2)]
        return list(self.graph.add_operation("split", "split", [x], outputs, 0, access=_ALONG_CHANNELS))

    def add_operation(
        self,
        operator: str,
        inputs: list[Tensor],
        shape: Shape,
        macs: int = 0,
        *weights: Weight,
        access: Access = UNKNOWN,
    ) -> Tensor:
        self._operator_counts[operator] += 1
        name, weight_tensor = f"{operator}{self._operator_counts[operator]}", Tensor((), weights=frozenset(weights))
        return self.graph.add_operation(name, operator, [*inputs, weight_tensor], [Tensor(shape)], macs, access=access)[
            0
        ]


def _apply_window(x: Tensor, window: Window) -> tuple[int, Access]:
    """Return the side of the output and the access pattern of a square `window` on `x`."""
    if (side_px := window.count_outputs(x.shape[2])) < 1:
        raise InputError(f"a feature map of side {x.shape[2]} is smaller than a kernel of size {window.kernel}.")
    return side_px, Access.from_windows(window, window)
