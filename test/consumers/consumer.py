"""A user's program, which test/package.js checks against the installed types and then runs."""

import pickle
import shutil
import sys
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import ckptop


def refused_export(source: str, config: str, destination: str) -> ckptop.Error:
    try:
        ckptop.export(source, destination, config=config)
    except ckptop.Error as error:
        return error
    raise AssertionError("The export replaced its destination.")


def error_code(function: Any, arguments: list[object], keywords: dict[str, object]) -> str:
    try:
        function(*arguments, **keywords)
    except ckptop.Error as error:
        return error.code
    return "none"


def check_types(run: Path) -> None:
    save = run / "micro_2"
    wrong_calls: list[tuple[Any, list[object], dict[str, object]]] = [
        (ckptop.prune, [run], {"keep_last": 1, "yes": "false"}),
        (ckptop.prune, [run], {"keep_last": True}),
        (ckptop.prune, [run], {"keep_last": [3, 1]}),
        (ckptop.prune, [run], {"keep_last": 1, "only": []}),
        (ckptop.verify, [[save, save]], {}),
        (ckptop.verify, ["a\0"], {}),
        (ckptop.export, [None, run.parent / "out"], {}),
        (ckptop.export, [save, run.parent / "out"], {"verify": 0}),
        (ckptop.average, [], {"checkpoints": {"a", "b"}, "output": run.parent / "out"}),
        (ckptop.metric, [save, {"accuracy": None}], {}),
        (ckptop.latest, [run], {"best": True, "metric": 5}),
        (ckptop.watch, [run], {"once": "no"}),
    ]
    for function, arguments, keywords in wrong_calls:
        assert error_code(function, arguments, keywords) == "usage", (arguments, keywords)

    settings = run.parent / "settings.toml"
    settings.write_text("[verify]\nstatistics = true\n")
    assert "statistics" in ckptop.verify(save, settings=settings)
    assert "statistics" not in ckptop.verify(save, settings=settings, statistics=False)


def use(source: str, config: str, destination: str, run: Path) -> None:
    assert ckptop.export(source, destination, config=config)["dst"] == destination
    # An error survives the way to another process.
    error = pickle.loads(pickle.dumps(refused_export(source, config, destination)))
    assert (error.code, error.fields["path"]) == ("destination-exists", destination)
    assert "overwrite=True" in error.message

    ckptop.metric(run / "micro_2", {"-odd name": -0.5})
    best = ckptop.latest(run, best=True, metric="-odd name", mode="min")
    assert (best["step"], best["metrics"]["-odd name"]) == (2, -0.5)
    assert [save["name"] for save in ckptop.list(run)] == ["micro_2"]

    saves = [best["path"], best["path"]]
    output = run.parent / "soup"
    soup = ckptop.average(
        checkpoints=saves, weights=[1, 3], output=output, raw=True, allow=["duplicate-input"]
    )
    assert soup["weights"] == [0.25, 0.75]

    check_types(run)
    with closing(ckptop.watch(run)) as events:
        assert any(event["event"] == "checkpoint" for event in events)

    damaged = Path(shutil.copytree(run / "micro_2", run / "micro_3"))
    weights = damaged / "weights_rank0.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\x01\x02\x03\x04")
    assert ckptop.verify(damaged)["status"] == "corrupt"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ckptop.pin(damaged, allow="corrupt")
    assert [warning.category for warning in caught] == [ckptop.CheckpointWarning]


def misuse() -> None:
    """Under --strict, an ignore that is not needed is an error."""
    ckptop.latest("run", bset=True)  # type: ignore[call-arg]
    ckptop.latest("run", mode="least")  # type: ignore[arg-type]
    ckptop.latest("run")["stepp"]  # type: ignore[typeddict-item]


if __name__ == "__main__":
    use(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))
