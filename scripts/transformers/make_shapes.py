"""Writes which tensors each class of transformers needs, and which settings size each axis.

Run it with `npm run table`. source/models/fit/layouts.ts describes the result. Each class is traced
with a tiny config and with its default one, and only what holds for both is kept.
"""

import contextlib
import dataclasses
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import transformers
from make_table import TABLE, Entry, class_names, format_table, with_optional_parts, without_empty
from tiny_models import one_line, silence_transformers, tiny_model
from tracing import ABSENT, UNKNOWN, Trace, is_number, trace, traced_models
from transformers import CONFIG_MAPPING, PreTrainedConfig, PreTrainedModel

SHAPES = TABLE.parents[1] / "fit/layouts-data.ts"

NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")
KEY = re.compile(r"(?<!\S)(?!(?:floor|ceil|or)(?!\S))[a-zA-Z_][\w.]*")
ACTIVATION = re.compile(r"(^|[._])act(ivation)?(_f\w+|_type)?$")
# Other buffers are computed from the config, so a model loads correctly without them.
TRAINED_BUFFER = re.compile(r"running_(mean|var)$|e_score_correction_bias$|expert_bias$")
# An axis with more formulas than this varies with the layer's number.
MOST_FORMULAS = 2

# Choices that changed no tensor, by the places that make them. The heads of a family share most.
harmless: set[str] = set()


def template_of(name: str) -> str:
    return NUMBER.sub("*", name)


def other_values(key: str, value: Any, config_class: Any) -> list[Any]:
    """Values of a setting that might lead a constructor another way."""
    fields = {each.name: str(each.type) for each in dataclasses.fields(config_class)}
    annotation = fields.get(key.rpartition(".")[2], "")
    if isinstance(value, bool):
        return [not value]
    if value is None or value is ABSENT:
        return [[0, 1]] if "list" in annotation else [16]
    if isinstance(value, str):
        return ["relu" if value == "gelu" else "gelu", "swiglu"] if ACTIVATION.search(key) else []
    if isinstance(value, PreTrainedConfig):
        return [None]
    if is_number(value):
        return [None] * ("None" in annotation) + [[value, value]] * ("list" in annotation)
    return [[0]] if value == [] else []


def condition_on(key: str, value: Any, config_class: Any) -> Any:
    """That config.json has a setting as the trace had it."""
    if is_number(value) or isinstance(value, PreTrainedConfig):
        return f"{key} {key} =="
    value = None if value is ABSENT else value
    default = getattr(config_class, key.rpartition(".")[2], None)
    return [key, value, default == value or (default is None and value == [])]


def choices_of(base: Trace) -> Iterator[tuple[str, list[dict[str, Any]], list[Any]]]:
    """Each choice's identity, the ways to force it, and the conditions under which it stands."""
    for key, (value, config_class, places) in base.reads.items():
        ways = [{key: other} for other in other_values(key, value, config_class)]
        if ways:
            yield f"{key} {ways} {sorted(places)}", ways, [condition_on(key, value, config_class)]
    for place, outcomes in base.comparisons.items():
        # A test of the layer's number that went both ways has shown both kinds of layer.
        forms = {re.sub(r"\b\d+\b", "", formula) for formula in outcomes}
        shows_both = len(forms) == 1 and len(set(outcomes.values())) == 2
        is_rate = all(re.search(r"drop|_eps|_prob", formula) for formula in outcomes)
        if not (shows_both or is_rate):
            conditions = [f"{text} 0 ==" if not holds else text for text, holds in outcomes.items()]
            yield f"{place} {outcomes}", [{place: True}], conditions


def probe(model_class: Any) -> Entry:
    """The traces of a class, and what each choice changes, as plain data."""
    config_class = model_class.config_class
    try:
        settings = with_optional_parts(config_class)
        config = tiny_model(model_class, settings, math.inf)[0]
    except Exception:  # The towers that a default config leaves out cannot always be added.
        settings = config_class().to_dict()
        config = tiny_model(model_class, None, math.inf)[0]
    with traced_models():
        model, base = trace(model_class, config)
        traces = [base]
        try:
            traces.append(trace(model_class, config_class.from_dict(settings))[1])
        except Exception as error:  # Some default configs leave sizes blank.
            print(f"no default {model_class.__name__}: {one_line(error)}", file=sys.stderr)
        effects = []
        for identity, ways, conditions in choices_of(base):
            effect = None if identity in harmless else effect_of(model_class, config, base, ways)
            if effect is None:
                harmless.add(identity)
            else:
                effects.append(effect | {"conditions": conditions})
    buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
    optional = [*(model._keys_to_ignore_on_load_missing or [])]
    optional += map(re.escape, model._keys_to_ignore_on_save or [])
    return {
        "axes": [each.axes for each in traces],
        "values": [values_read(each) for each in traces],
        "effects": effects,
        # The other words that a class accepts are unknown, and so is what they would change.
        "words": [
            condition_on(key, value, owner)
            for key, (value, owner, _) in base.reads.items()
            if isinstance(value, str) and value is not ABSENT and not ACTIVATION.search(key)
        ],
        "parts": parts_of(model),
        "optional": {
            template_of(name)
            for name in base.axes
            if (name in buffers and not TRAINED_BUFFER.search(name))
            or any(re.search(pattern, name) for pattern in optional)
        },
        "ignored": sorted(model._keys_to_ignore_on_load_unexpected or []),
        "derivesHeadSize": {
            key.removesuffix("head_dim")
            for key, (_, owner, _) in base.reads.items()
            if key.endswith("head_dim") and derives_head_size(owner)
        },
    }


def values_read(traced: Trace) -> Entry:
    values = {key: value for key, (value, _, _) in traced.reads.items()}
    return {key: value for key, value in values.items() if isinstance(value, int | list | tuple)}


def derives_head_size(config_class: Any) -> bool:
    try:
        return bool(config_class(hidden_size=1408, num_attention_heads=16).head_dim == 88)
    except Exception:  # It has other settings, or rejects these.
        return False


def effect_of(model_class: Any, config: Any, base: Trace, ways: list[Entry]) -> Entry | None:
    """The tensors that a choice removes or resizes. None if it changes nothing."""
    others = []
    for forced in ways:
        with contextlib.suppress(Exception):  # The class rejects it.
            others.append(trace(model_class, config, forced)[1].axes)
    if all(axes == base.axes for axes in others):
        return None
    before = list_lengths(base.axes)
    return {
        "adds": any(axes.keys() - base.axes for axes in others),
        "removed": {template_of(name) for axes in others for name in base.axes.keys() - axes},
        "resized": {
            template_of(name): axes[name]
            for axes in others
            for name in base.axes.keys() & axes.keys()
            if axes[name] != base.axes[name]
        },
        "recounted": {
            path
            for after in map(list_lengths, others)
            for path in before.keys() & after.keys()
            if before[path] != after[path]
        },
    }


def parts_of(model: Any) -> list[Entry]:
    """The model and those nested in it, parents first. One inside a list counts as its parent's."""
    return [
        {
            "prefix": f"{path}." if path else "",
            "section": vars(module.config)["_origin"]()[0],
            "type": module.config.model_type,
        }
        for path, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, PreTrainedModel)
        and "_origin" in vars(module.config)
        and not NUMBER.search(path)
    ]


def split_at_list(name: str) -> tuple[str, str]:
    """`layers.3.mlp.weight` gives the innermost item of a list, `layers.3.`, and the rest."""
    end = max((match.end() + 1 for match in NUMBER.finditer(name)), default=0)
    return name[:end], name[end:]


def shapes_of(traces: list[Entry]) -> dict[str, list[list[str]] | None]:
    """For each template, the formulas that each axis may have. None if its rank varies."""
    seen: list[dict[str, set[tuple[str, ...]]]] = [defaultdict(set) for _ in traces]
    for shapes, axes in zip(seen, traces, strict=True):
        for name, formulas in axes.items():
            shapes[template_of(name)].add(tuple(formulas))

    def formulas_of(template: str, axis: int) -> list[str]:
        tiny, full = ({shape[axis] for shape in each[template]} for each in (seen[0], seen[-1]))
        is_sure = full <= tiny and len(tiny) <= MOST_FORMULAS and UNKNOWN not in tiny
        return sorted(tiny) if is_sure else []

    def shape_of(template: str) -> list[list[str]] | None:
        rank, *others = {len(shape) for each in seen for shape in each[template]}
        return None if others else [formulas_of(template, axis) for axis in range(rank)]

    return {template: shape_of(template) for template in list(seen[0])}


def groups_of(traces: list[Entry]) -> dict[str, Any]:
    """For tensors that only some layers have: a value that those share which come together."""
    items, holders = defaultdict(set), defaultdict(set)
    for index, axes in enumerate(traces):
        for name in axes:
            holders[template_of(name)].add((index, split_at_list(name)[0]))
            for match in NUMBER.finditer(name):
                item = name[: match.end() + 1]
                items[template_of(item)].add((index, item))
    groups = {}
    for template, held in holders.items():
        item, rest = split_at_list(template.replace("*", "0"))
        traced = {index for index, _ in held}
        if item and held != {each for each in items[template_of(item)] if each[0] in traced}:
            groups[template] = (item, rest.split(".")[0] if "." in rest else "", frozenset(held))
    return groups


def list_lengths(axes: Entry) -> dict[str, set[int]]:
    """The lengths that each list of modules has. One with gaps counts as -1."""
    numbers, lengths = defaultdict(set), defaultdict(set)
    for name in axes:
        for match in NUMBER.finditer(name):
            numbers[name[: match.start()]].add(int(match[0]))
    for path, found in numbers.items():
        lengths[template_of(path)].add(len(found) if max(found) < len(found) else -1)
    return dict(lengths)


def depth_keys(traces: list[Entry], values: list[Entry]) -> dict[str, list[str]]:
    """For each list of layers, the settings that equal its length in both traces."""
    lengths = [list_lengths(axes) for axes in traces]

    def gives_length(key: str, path: str) -> bool:
        pairs = zip(values, lengths, strict=True)
        return all(
            is_number(read.get(key)) and {read[key]} == found.get(path) for read, found in pairs
        )

    keys = [key for key in values[0] if re.search(r"layer|depth|block|expert", key.split(".")[-1])]
    # A length that is the same in both may be a constant, which some setting equals by chance.
    paths = [
        path for path in lengths[0] if len(traces) == 1 or lengths[0][path] != lengths[1].get(path)
    ]
    return without_empty({path: [key for key in keys if gives_length(key, path)] for path in paths})


def with_optional_sizes(
    shape: list[list[str]], template: str, effects: list[Entry]
) -> Entry | None:
    """Joins the formulas with and without a setting such as `head_dim`. Gives the effect joined."""
    for effect in effects:
        [condition, *_], other = effect["conditions"], effect["resized"].get(template, [])
        if isinstance(condition, str) or condition[1] is not None or len(other) != len(shape):
            continue
        pairs = list(zip(shape, other, strict=True))
        # The first formula must lack a value just where that setting does.
        if all(
            len(old) == 1
            and (old == [new] or {*KEY.findall(new)} - {*KEY.findall(old[0])} == {condition[0]})
            for old, new in pairs
        ):
            shape[:] = [old if old == [new] else [f"{new} {old[0]} or"] for old, new in pairs]
            return effect
    return None


def kinds_of_layer(values: list[Entry]) -> list[Any]:
    """Conditions that lists such as `layer_types` name no kind of layer but those traced."""
    kinds: defaultdict[str, set[str]] = defaultdict(set)
    for key, value in (item for each in values for item in each.items()):
        if isinstance(value, list | tuple) and value and all(isinstance(x, str) for x in value):
            kinds[key] |= set(value)
    return [[key, sorted(words), True] for key, words in kinds.items() if "type" in key]


def describe_part(part: Entry, probed: Entry, facts: Entry) -> Entry:
    prefix, section = part["prefix"], part["section"]

    def is_own(template: str) -> bool:
        inside = [each for each in probed["parts"] if template.startswith(each["prefix"])]
        return inside[-1] is part

    def relative(text: str) -> str:
        return KEY.sub(
            lambda key: (
                key[0].removeprefix(section) if key[0].startswith(section) else f"^{key[0]}"
            ),
            text,
        )

    conditions: list[Any] = []
    formulas: list[str] = []

    def index_in(table: list[Any], entry: Any) -> int:
        if entry not in table:
            table.append(entry)
        return table.index(entry)

    def indexes(stated: list[Any]) -> list[int]:
        worded = [relative(x) if isinstance(x, str) else [relative(x[0]), *x[1:]] for x in stated]
        return sorted({index_in(conditions, condition) for condition in worded})

    def conditions_of(effects: list[Entry], change: str, name: str) -> list[int]:
        return indexes([x for each in effects if name in each[change] for x in each["conditions"]])

    def is_in_section(condition: Any) -> bool:
        text = condition if isinstance(condition, str) else condition[0]
        return any(key.rpartition(".")[0] == section[:-1] for key in KEY.findall(text))

    groups: list[Any] = []
    tensors = {}
    for template, shape in facts["shapes"].items():
        if not is_own(template):
            continue
        joined = with_optional_sizes(shape, template, probed["effects"]) if shape else None
        resizing = [each for each in probed["effects"] if each is not joined]
        axes = [index_in(formulas, "|".join(map(relative, axis))) for axis in shape or []]
        group = facts["groups"].get(template)
        extras = {
            "if": conditions_of(probed["effects"], "removed", template),
            "sizedIf": conditions_of(resizing, "resized", template),
            "group": group and index_in(groups, group) + 1,
            "optional": template in probed["optional"],
            "anyRank": shape is None,
        }
        tensors[template.removeprefix(prefix)] = [*axes, *filter(None, [without_empty(extras)])]
    lists = {
        path.removeprefix(prefix): [
            "|".join(map(relative, keys)),
            *conditions_of(probed["effects"], "recounted", path),
        ]
        for path, keys in facts["lengths"].items()
        if is_own(path)
    }
    assumed = probed["words"] + kinds_of_layer(probed["values"])
    every = [x for effect in probed["effects"] if effect["adds"] for x in effect["conditions"]]
    return without_empty(
        {
            "tensors": tensors,
            "lists": lists,
            "assumes": indexes([*filter(is_in_section, assumed)]),
            "isWholeIf": indexes([*filter(is_in_section, every)]) if lists else [],
            "derivesHeadSize": section in probed["derivesHeadSize"] and bool(lists),
            "formulas": formulas,
            "conditions": conditions,
        }
    )


def describe(probes: dict[str, Entry]) -> dict[str, Entry]:
    """The table's sections. Parts with the same layout share one line."""
    layouts: dict[str, tuple[str, Entry]] = {}
    classes = {}
    for name, probed in probes.items():
        facts = {
            "shapes": shapes_of(probed["axes"]),
            "groups": groups_of(probed["axes"]),
            "lengths": depth_keys(probed["axes"], probed["values"]),
        }
        parts = []
        for part in probed["parts"]:
            layout = describe_part(part, probed, facts)
            label = f"{name}.{part['prefix']}".rstrip(".")
            label = layouts.setdefault(json.dumps(layout), (label, layout))[0]
            parts.append([part["prefix"], part["section"], part["type"], label])
        classes[name] = without_empty({"parts": parts, "ignored": probed["ignored"]})
    return {"class": classes, "layout": dict(layouts.values()), "endToken": end_tokens()}


def end_tokens() -> dict[str, list[int]]:
    defaults = {}
    for model_type, config_class in CONFIG_MAPPING.items():
        with contextlib.suppress(Exception):  # A few configs cannot be made without their parts.
            config = config_class()
            stated = [
                getattr(each, "eos_token_id", None) for each in (config, config.get_text_config())
            ]
            lists = [each if isinstance(each, list | tuple) else [each] for each in stated]
            ids = {id_ for each in lists for id_ in each}
            defaults[model_type] = sorted(id_ for id_ in ids if id_ is not None)
    return without_empty(defaults)


def main() -> None:
    silence_transformers()
    probes = {}
    for name in class_names():
        try:
            probes[name] = probe(getattr(transformers, name))
        except Exception as error:  # It needs another library, or settings that have no default.
            print(f"could not trace {name}: {one_line(error)}", file=sys.stderr, flush=True)
    SHAPES.write_text(format_table(describe(probes)))
    print(f"The shapes of {len(probes)} classes")


if __name__ == "__main__":
    main()
