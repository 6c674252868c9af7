"""Builds a model on the meta device, and notes how its tensors follow from its config.

The config hands out its numbers as symbols, which remember the arithmetic that is done with them.
So each axis of a tensor has a formula, in postfix notation: `num_attention_heads head_dim *`.
Whatever else could steer the constructor, such as a flag or a comparison, is noted as a choice.
Building again with one choice forced the other way shows which tensors depend on it.
"""

import builtins
import contextlib
import copy
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedConfig, PreTrainedModel

UNKNOWN = "?"
ABSENT = "<absent>"
MODEL_CODE = re.compile(r"transformers/(models/|modeling_layers|backbone_utils)")
FACTORIES = {"empty", "zeros", "ones", "randn", "rand", "full", "arange"}
# A larger number that no symbol accounts for was probably computed in a way that we cannot follow.
LARGEST_CONSTANT = 4


@dataclass
class Trace:
    """Keys are paths from the root config, such as `text_config.hidden_size`."""

    forced: dict[str, Any]
    # For each key that was read: its value, its config's class, and the places that read it.
    reads: dict[str, tuple[Any, type, set[str]]] = field(default_factory=dict)
    # For each place that compares symbols: the outcome of each formula.
    comparisons: dict[str, dict[str, bool]] = field(default_factory=dict)
    axes: dict[str, list[str]] = field(default_factory=dict)


current = Trace({})


def place_of_caller() -> str | None:
    """Where a model's own code is running. The base classes and torch decide no shapes."""
    frame = sys._getframe(2)
    file = frame.f_code.co_filename
    return f"{file}:{frame.f_lineno}:{frame.f_lasti}" if MODEL_CODE.search(file) else None


class Symbol:
    formula: str

    def __deepcopy__(self, memo: Any) -> "Symbol":
        return self


class IntSymbol(Symbol, int):
    __hash__ = int.__hash__


class FloatSymbol(Symbol, float):
    __hash__ = float.__hash__


class ConfigList(list[Any]):
    """A list from the config, whose length is no constant."""


class ConfigDict(dict[Any, Any]):
    """The same for a dictionary."""


def symbol(value: Any, formula: str) -> Any:
    made = IntSymbol(value) if isinstance(value, int) else FloatSymbol(value)
    made.formula = UNKNOWN if UNKNOWN in formula else formula
    return made


def plain(value: Any) -> Any:
    if isinstance(value, Symbol):
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)  # type: ignore[arg-type]
    return value


def formula_of(value: Any) -> str:
    return value.formula if isinstance(value, Symbol) else str(value + 0)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def arithmetic(function: Callable[..., Any], sign: str, is_reflected: bool) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        formula = f"{formula_of(left)} {formula_of(right)} {sign}"
        return symbol(function(plain(left), plain(right)), formula)

    return method


def decide(place: str | None, formula: str, outcome: bool) -> bool:
    if place is None:
        return outcome
    current.comparisons.setdefault(place, {})[formula] = outcome
    return outcome != (place in current.forced)


def comparison(function: Callable[..., Any], sign: str) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        formula = f"{self.formula} {formula_of(other)} {sign}"
        return decide(place_of_caller(), formula, function(plain(self), plain(other)))

    return method


def rounding(function: Callable[..., Any], sign: str) -> Callable[..., Any]:
    return lambda self, *rest: symbol(function(plain(self), *rest), f"{self.formula} {sign}")


def define_operators(kind: type) -> None:
    signs = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
    for name, sign in (signs | {"pow": "**"}).items():
        setattr(kind, f"__{name}__", arithmetic(getattr(operator, name), sign, False))
        setattr(kind, f"__r{name}__", arithmetic(getattr(operator, name), sign, True))
    comparisons = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
    for name, sign in comparisons.items():
        setattr(kind, f"__{name}__", comparison(getattr(operator, name), sign))
    methods = {
        "__bool__": lambda self: decide(
            place_of_caller(), f"{self.formula} 0 !=", plain(self) != 0
        ),
        "__ceil__": rounding(math.ceil, "ceil"),
        "__floor__": rounding(math.floor, "floor"),
        "__round__": rounding(round, UNKNOWN),
        "__neg__": rounding(operator.neg, "-1 *"),
    }
    for name, method in methods.items():
        setattr(kind, name, method)


define_operators(IntSymbol)
define_operators(FloatSymbol)


class TracedIntType(type):
    """Stands in for `int` in the models' modules, since the built-in one would strip a symbol."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, int)

    def __call__(cls, value: Any = 0, *rest: Any) -> Any:
        if isinstance(value, FloatSymbol):
            return math.floor(value)
        return value if isinstance(value, Symbol) else int(value, *rest)


def traced_len(value: Any) -> int:
    is_setting = isinstance(value, ConfigList | ConfigDict | tuple)
    length: int = symbol(len(value), UNKNOWN) if is_setting else len(value)
    return length


STAND_INS = {"int": TracedIntType("int", (), {}), "len": traced_len}


def as_symbols(value: Any, formula: str) -> Any:
    if is_number(value):
        return symbol(value, formula)
    if isinstance(value, list | tuple):
        items = [as_symbols(item, UNKNOWN) for item in value]
        return ConfigList(items) if isinstance(value, list) else tuple(items)
    if type(value) is dict:
        return ConfigDict({key: as_symbols(item, UNKNOWN) for key, item in value.items()})
    return value


def label_sections(config: PreTrainedConfig, path: str = "") -> None:
    """A constructor may copy a config and change the copy, so each keeps what it began with."""
    stated = dict(vars(config))
    vars(config)["_origin"] = lambda: (path, stated)
    for key, value in stated.items():
        if isinstance(value, PreTrainedConfig):
            label_sections(value, f"{path}{key}.")


read_untraced: Callable[[Any, str], Any] = PreTrainedConfig.__getattribute__


def read_setting(config: Any, name: str) -> Any:
    place = None if name.startswith("_") else place_of_caller()
    own = object.__getattribute__(config, "__dict__")
    if place is None or "_origin" not in own:
        return read_untraced(config, name)
    path, stated = own["_origin"]()
    key = read_untraced(config, "attribute_map").get(name, name)
    try:
        value = read_untraced(config, name)
    except AttributeError:
        value = ABSENT
    is_stated = key in stated and (value is stated[key] or isinstance(value, PreTrainedConfig))
    if is_stated or value is ABSENT or key == "num_labels":
        current.reads.setdefault(path + key, (value, type(config), set()))[2].add(place)
        value = as_symbols(current.forced.get(path + key, value), path + key)
    if value is ABSENT:
        raise AttributeError(name)
    return value


class ShapeRecorder(TorchFunctionMode):
    """Keeps the formulas of each new tensor by its storage, which a Parameter shares."""

    def __init__(self) -> None:
        super().__init__()
        self.known: dict[int, tuple[torch.Tensor, list[str]]] = {}

    def axes_of(self, tensor: torch.Tensor) -> list[str]:
        made, axes = self.known.get(tensor.untyped_storage()._cdata, (tensor, None))
        return axes if axes is not None and made.shape == tensor.shape else [UNKNOWN] * tensor.ndim

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        # Initialising takes most of the time, even on the meta device.
        if name.endswith("_") and not name.endswith("__") and "squeeze" not in name:
            return args[0] if args else kwargs["tensor"]
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or not args:
            return result
        if name in FACTORIES:
            sizes = args[0] if isinstance(args[0], list | tuple) else args
            if name == "arange" and len(args) == 2 and all(map(is_number, args)):
                sizes = [args[1] - args[0]]
            is_whole = all(map(is_number, sizes)) and list(map(plain, sizes)) == list(result.shape)
            axes = [axis_formula(size) for size in sizes] if is_whole else None
        else:
            is_alike = isinstance(args[0], torch.Tensor) and args[0].shape == result.shape
            axes = self.axes_of(args[0]) if is_alike else None
        if axes is not None:
            self.known.setdefault(result.untyped_storage()._cdata, (result, axes))
        return result


def axis_formula(size: Any) -> str:
    return formula_of(size) if isinstance(size, Symbol) or size <= LARGEST_CONSTANT else UNKNOWN


@contextlib.contextmanager
def traced_models() -> Iterator[None]:
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name.startswith("transformers.models.") and name.count(".") == 3
    ]
    for module in modules:
        vars(module).update(STAND_INS)
    PreTrainedConfig.__getattribute__ = read_setting  # type: ignore[method-assign]
    try:
        yield
    finally:
        PreTrainedConfig.__getattribute__ = read_untraced  # type: ignore[method-assign]
        for module in modules:
            vars(module).update({name: getattr(builtins, name) for name in STAND_INS})


def trace(
    model_class: Any, config: PreTrainedConfig, forced: dict[str, Any] | None = None
) -> tuple[PreTrainedModel, Trace]:
    """Call it within `traced_models`. `forced` has other values for keys, or places to invert."""
    global current
    current = Trace(forced or {})
    config = copy.deepcopy(config)
    label_sections(config)
    with torch.device("meta"), ShapeRecorder() as recorder:
        model = model_class(config)
    tensors = model.state_dict(keep_vars=True).items()
    current.axes = {
        name: recorder.axes_of(tensor) for name, tensor in tensors if torch.is_tensor(tensor)
    }
    return model, current
