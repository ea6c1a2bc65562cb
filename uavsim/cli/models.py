"""The profile, calibrate and devices commands."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import uavsim
from uavsim.cli.terminal import json_option, make_settings_option, print_table
from uavsim.errors import InputError, add_error_context
lazy from uavsim.scenario.devices import load_device_presets
lazy from uavsim.scenario.models import build_model_profile, parse_model_arguments
lazy from uavsim.scenario.transformers import parse_value_width

_MEASURE_OPTIONS = ("out", "force", "name", "threads", "repeats")
_ACCURACY_OPTIONS = {
    "samples": "samples",
    "codecs": "codec",
    "exits": "exit",
    "variants": "variant",
    "metric": "metric",
}
_GENERATION_LABELS = {
    "prompt_tokens": "Prompt of the table above (tokens)",
    "max_context_tokens": "Maximum context (tokens)",
    "weight_bytes": "Weights on one host (B)",
    "kv_bytes_per_token": "KV cache per token (B)",
    "kv_bytes": "KV cache of the prompt (B)",
    "decode_macs": "Next token: MACs",
    "decode_traffic_bytes": "Next token: memory traffic (B)",
    "activation_bits_per_token": "Next token: output of a block (bit)",
}
_MAX_FIT_ERROR = 0.2  # relative difference between a calibrated host's time and the measured one
_MAX_SUM_ERROR = 0.25  # relative difference between the sum of the layers' times and the network's time


def _parse_shape(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,12}([ ,x×]+\d{1,12})*", text.lower().strip("[]() ")):
        raise click.BadParameter(f"must be a list of integers, as in 1,3,224,224, not {text!r}.")
    return [int(size) for size in re.findall(r"\d+", text)]


def _parse_named_values(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any] | None:
    values: dict[str, Any] = {}
    for text in texts:
        name, _, value = text.partition("=")
        layer, _, head = value.partition(",")
        if not (name and (head if param.name == "exits" else value)) or name in values:
            raise click.BadParameter(
                f"must be {param.metavar}, with a unique {str(param.metavar).partition('=')[0]}, not {text!r}."
            )
        values[name] = (int(layer) if layer.isdecimal() else layer, head) if param.name == "exits" else value
    return values or None


def _make_named_option(flag: str, metavar: str, help_text: str) -> Callable[[Any], Any]:
    name = f"{flag.lstrip('-')}s"
    return click.option(flag, name, metavar=metavar, multiple=True, callback=_parse_named_values, help=help_text)


def _format_row(label: str, *counts: int | None) -> list[str]:
    return [label, *("" if count is None else f"{count:,}" for count in counts)]


@click.command()
@click.argument("model")
@click.option("--pixels", type=click.IntRange(1, 16_384), help="Side length of the square input image.")
@click.option("--input-shape", metavar="1,3,224,224", callback=_parse_shape, help="Shape of the first input.")
@make_settings_option("--set", "settings", help='Set a model key, as in weight_width="8 bit" or max_layers=100.')
@click.option("--measure", is_flag=True, help="Time the layers on this machine's CPU, and write a layer_times file.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="That file. Default: MODEL_times.csv.")
@click.option("--force", is_flag=True, default=None, help="Replace the file of an earlier measurement.")
@click.option("--name", help="The model's name in that file, if your scenario gives it another one.")
@click.option("--threads", type=int, help="Threads of the measurement. Default: one per core.")
@click.option("--repeats", type=int, help="Timed runs, of which the median counts. Default: 15.")
@click.option(
    "--samples", metavar="FILE", help="Measure accuracy instead of times, on this npy, npz or safetensors file."
)
@_make_named_option("--codec", "NAME=BITS", "A codec to measure at each cut: a width, or a function as codec.py:name.")
@_make_named_option("--exit", "NAME=LAYER,HEAD", "An exit to measure: a layer, and the network that follows it.")
@_make_named_option("--variant", "NAME=MODEL", "A variant to measure.")
@click.option("--metric", metavar="FILE.py:NAME", help="A function that compares outputs. Default: the top class.")
@json_option
def profile(model: str, settings: dict[str, Any], as_json: bool, measure: bool, **options: Any) -> None:
    """Show the layers of MODEL: a built-in name, an ONNX or JSON file, or a torch module as my_net.py:name.

    For a language model, such as gpt2 or a Hugging Face config.json, --set takes prompt_tokens (default: 128),
    weight_width, activation_width and kv_width.
    """
    if reserved_keys := settings.keys() & {"model", "file", "base"}:
        raise click.BadParameter(f"{min(reserved_keys)} conflicts with MODEL. Remove it.", param_hint="--set")
    if reserved_keys := settings.keys() & {*_MEASURE_OPTIONS, "samples", "metric"}:
        raise click.BadParameter(f"{min(reserved_keys)} is not a model key. Remove it.", param_hint="--set")
    measure_options = {name: value for name in _MEASURE_OPTIONS if (value := options.pop(name)) is not None}
    accuracy_options = {name: value for name in _ACCURACY_OPTIONS if (value := options.pop(name)) is not None}
    if accuracy_options:
        if "samples" not in accuracy_options:
            raise click.UsageError(f"--{_ACCURACY_OPTIONS[min(accuracy_options)]} requires --measure and --samples.")
        if not measure:
            raise click.UsageError("--samples has no effect without --measure.")
        if time_options := measure_options.keys() - {"name"}:
            raise click.UsageError(f"--{min(time_options)} has no effect with --samples, which prints its result.")
        measurement = uavsim.measure_accuracy(model, **accuracy_options | measure_options | options | settings)
        click.echo(json.dumps(asdict(measurement)) if as_json else measurement.format_toml().rstrip())
        return
    if measure:
        _measure_model(model, as_json, **measure_options | options | settings)
        return
    if measure_options:
        raise click.UsageError(f"--{min(measure_options)} has no effect without --measure.")
    _print_profile(model, as_json, options | settings)


def _print_profile(model: str, as_json: bool, settings: dict[str, Any]) -> None:
    kv_width = settings.pop("kv_width", None)
    name, config = parse_model_arguments(model, settings.pop("pixels"), settings, allow_transformer=True)
    result, generation_costs = build_model_profile(name, config), {}
    if config.prompt_tokens:
        with add_error_context("kv_width"):
            kv_bits = None if kv_width is None else parse_value_width(kv_width)
        generation_costs = config.load_transformer(name, kv_bits).summarize_costs(config.prompt_tokens)
    elif kv_width is not None:
        raise InputError(f"has no effect, as {name} is not a language model. Remove it.", "kv_width")
    if as_json:
        names = ("name", "parameters", "macs", "memory_bytes", "input_bits", "value_bits")
        totals = {name: getattr(result, name) for name in names} | generation_costs
        click.echo(json.dumps(totals | {"layers": [asdict(layer) for layer in result.layers]}))
        return
    rows = [_format_row("input", None, None, None, result.input_bits)]
    rows += [
        _format_row(f"{index} {layer.name}", layer.parameters, layer.memory_bytes, layer.macs, layer.output_bits)
        for index, layer in enumerate(result.layers)
    ]
    rows.append(_format_row("total", result.parameters, result.memory_bytes, result.macs, None))
    print_table([result.name, "Parameters", "Memory (B)", "MACs", "Output (bit)"], rows)
    if generation_costs:
        click.echo()
        rows = [[_GENERATION_LABELS[key], f"{value:,}"] for key, value in generation_costs.items()]
        print_table(["Language model", ""], rows)


def _measure_model(model: str, as_json: bool, out: Path | None = None, force: bool = False, **options: Any) -> None:
    path = out or Path(f"{Path(model).stem}_times.csv")
    if not path.parent.is_dir():
        raise InputError("is not a directory. Create it, or choose another --out.", file=path.parent)
    if path.exists():
        with path.open("rb") as file:
            is_measurement = file.readline(100).strip() == b"model,layer,time_ms"
        if not (is_measurement and force):
            hint = "Add --force to replace it, or choose" if is_measurement else "Choose"
            raise InputError(f"already exists. {hint} another --out.", file=path)
    result = uavsim.measure_layers(model, **options)
    result.save(path)
    if abs(result.unscaled_sum_s / result.network_time_s - 1) > _MAX_SUM_ERROR:
        warning = f"the layers' sum differs from the network's time by more than {_MAX_SUM_ERROR:.0%}, so their shares"
        click.echo(f"Warning: {warning} are uncertain. The machine is busy, or the layers are very short.", err=True)
    if as_json:
        totals = {name: getattr(result, name) for name in ("network_time_s", "unscaled_sum_s", "thread_count")}
        click.echo(json.dumps({"name": result.profile.name, **totals, "times_s": result.times_s.tolist()}))
        return
    rows = [
        [f"{index} {layer.name}", f"{layer.macs:,}", f"{1e3 * time_s:,.3f}"]
        for index, (layer, time_s) in enumerate(zip(result.profile.layers, result.times_s, strict=True))
    ]
    rows.append(["total", f"{result.profile.macs:,}", f"{1e3 * result.network_time_s:,.3f}"])
    print_table([result.profile.name, "MACs", "Time (ms)"], rows)
    click.echo(
        f"\nThreads: {result.thread_count}. Sum of the layers before scaling: {1e3 * result.unscaled_sum_s:,.3f} ms."
    )
    click.echo(f"The layer_times file is {path}")


def _make_times_option(flag: str, help_text: str) -> Callable[[Any], Any]:
    return click.option(
        flag, metavar="TOKENS=TIME", multiple=True, required=True, callback=_parse_named_values, help=help_text
    )


@click.command()
@click.argument("model")
@_make_times_option("--prefill", "The time of a prompt of that length, as in 512=1.9s. Give it once per length.")
@_make_times_option("--decode", "The time of one token after that many, as in 512=45ms. Give it once per length.")
@click.option("--max-bandwidth", metavar="RATE", help="An upper bound on the memory bandwidth, as in 12GB/s.")
@make_settings_option("--set", "settings", help="The widths of the measured model, as in weight_width=q4_0.")
@json_option
def calibrate(model: str, settings: dict[str, Any], as_json: bool, **options: Any) -> None:
    """Print the [[uavs]] keys that reproduce a board's measured times for the language model MODEL."""
    if reserved_keys := settings.keys() & {"model", *options}:
        raise click.BadParameter(f"{min(reserved_keys)} is not a width. Remove it.", param_hint="--set")
    result = uavsim.calibrate(model, **options | settings)
    if result.max_relative_error > _MAX_FIT_ERROR:
        warning = f"no speed reproduces these times within {_MAX_FIT_ERROR:.0%}"
        click.echo(f"Warning: {warning}. Check their units, and that each decode time is for one token.", err=True)
    if as_json:
        click.echo(json.dumps(asdict(result) | {"host_keys": result.host_keys}))
        return
    click.echo(f"# Largest error on the given times: {result.max_relative_error:.1%}")
    for key, value in result.host_keys.items():
        click.echo(f'{key} = "{value}"')


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the boards that the key `device` accepts, with the source of each figure."""
    presets = load_device_presets()
    if as_json:
        click.echo(json.dumps({name: device.model_dump() for name, device in presets.items()}))
        return
    for name, device in presets.items():
        figures = {"memory": f"{device.memory_bytes / 1e9:g} GB", "compute_power": f"{device.compute_w:g} W"}
        if device.memory_bandwidth_bps:
            figures["memory_bandwidth"] = f"{device.memory_bandwidth_bps / 8e9:g} GB/s"
        rows = [[key, value, "", device.sources[key]] for key, value in figures.items()]
        rows += [[model, f"{1e3 * time.time_s:g} ms", time.method, time.source] for model, time in device.times.items()]
        rows.append(["other models", f"{device.macs_per_s / 1e9:.4g} GMAC/s", "estimate", "the median speed above"])
        click.echo(f"{name}: {device.description}")
        print_table(["", "Value", "Method", "Source"], rows, is_numeric=False)
        click.echo()


COMMANDS = (profile, calibrate, devices)
