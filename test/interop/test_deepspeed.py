import json
from types import SimpleNamespace

import pytest
import torch

from harness import (
    assert_same_bits,
    assert_same_state,
    assert_sound_archives,
    ckptop,
    ckptop_json,
    exported,
)
from jobs import fsdp, zero
from jobs.ranks import run_ranks
from wizard import run_wizard

JOBS = {
    "stage 1": (2, {"stage": 1}),
    "stage 2": (3, {"stage": 2, "bf16": True, "two_groups": True}),
    "stage 3": (3, {"stage": 3, "bf16": True, "tie_word_embeddings": True}),
    "frozen": (3, {"stage": 3, "family": "net", "tied": True, "frozen": True, "buffer": True}),
    "bf16 buffer": (2, {"stage": 2, "bf16": True, "family": "net", "frozen": True, "buffer": True}),
}


NET = {"stage": 2, "family": "net", "buffer": True}
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 7}}
SETTINGS = {
    "aligned": (3, {**NET, "bf16": True, "zero": {"parameter_alignment": True}}),
    "elastic": (2, {**NET, "two_groups": True, "zero": {"elastic_checkpoint": True}}),
    "round robin": (2, {**NET, "zero": {"round_robin_gradients": True}}),
    "flat groups": (2, {**NET, "stage": 3, "fused": True, "zero": {"sub_group_size": 20}}),
    "stage 3 groups": (1, {**NET, "stage": 3, "two_groups": True}),
    "fp16": (2, {**NET, "settings": FP16}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Runs each job once, when a test first asks for it."""
    runs = {}

    def get(job):
        if job not in runs:
            size, options = {**JOBS, **SETTINGS}[job]
            directory = tmp_path_factory.mktemp("run")
            runs[job] = directory, *run_ranks(size, zero.save_and_go_on, directory, **options)
        return runs[job]

    return get


@pytest.mark.parametrize("job", JOBS)
def test_an_export_equals_zero_to_fp32s(saved, tmp_path, job):
    run, _, _ = saved(job)
    assert ckptop_json("verify", run)["status"] == "ok"
    ckptop("export", run, tmp_path / "out", "--raw")
    assert_same_bits(exported(tmp_path / "out"), zero.converted(run))


@pytest.mark.parametrize("job", ["stage 2", "flat groups"])
def test_the_wizards_result_resumes_on_fewer_ranks_with_the_same_losses(saved, job):
    run, state, losses = saved(job)
    size, options = {**JOBS, **SETTINGS}[job]
    told = run_wizard(run, "global_step2")
    assert told.world_size == size - 1

    loaded, resumed = run_ranks(told.world_size, zero.resume_as_told, told, **options)
    assert_same_state(loaded, state)
    assert resumed == pytest.approx(losses, rel=2e-3 if options.get("bf16") else 1e-5)


def test_stage_3_with_groups_is_refused_since_training_would_go_on_differently(saved, tmp_path):
    run, _, losses = saved("stage 3 groups")
    words = ("reshard", run, tmp_path / "out")
    assert json.loads(ckptop(*words, "--json", status=1).stdout)["code"] == "stage3-groups"

    receipt = ckptop_json(*words, "--allow", "stage3-groups")
    assert (receipt["lossless"], receipt["components"]["optimizer"]) == (False, "reset")
    told = SimpleNamespace(**receipt["resume"])
    _, resumed = run_ranks(1, zero.resume_as_told, told, **SETTINGS["stage 3 groups"][1])
    assert resumed[0] == losses[0]
    assert resumed != pytest.approx(losses, rel=1e-5)


@pytest.mark.parametrize(
    ("job", "stage", "size"), [("stage 3", 3, 2), ("stage 3", 2, 1), ("stage 1", 3, 3)]
)
def test_a_job_resumes_from_our_universal_checkpoint(saved, tmp_path, job, stage, size):
    run, state, _ = saved(job)
    ckptop("reshard", run, tmp_path / "out")
    # The global state holds DeepSpeed's loss scaler, which torch's safe loader rejects.
    assert_sound_archives((tmp_path / "out").glob("*/zero/*/*.pt"))
    assert_sound_archives((tmp_path / "out").glob("*/zero/*.pt"), weights_only=False)
    assert_sound_archives((tmp_path / "out").glob("*/*.pt"))

    options = {**JOBS[job][1], "stage": stage}
    loaded, steps, stepped = run_ranks(size, zero.resume_universal, tmp_path / "out", **options)
    assert_same_state(loaded, state)
    assert steps == 2
    for name, weight in stepped.weights.items():
        assert weight.isfinite().all()
        assert not torch.equal(weight, loaded.weights[name]), name


@pytest.mark.parametrize(
    ("job", "stage"), [("aligned", 2), ("elastic", 2), ("round robin", 2), ("fp16", 3)]
)
def test_a_setting_survives_export_and_a_universal_checkpoint(saved, tmp_path, job, stage):
    run, _, _ = saved(job)
    ckptop("export", run, tmp_path / "export", "--raw")
    assert_same_bits(exported(tmp_path / "export"), zero.converted(run))

    receipt = ckptop_json("reshard", run, tmp_path / "out", "--allow", "round-robin-gradients")
    assert receipt["lossless"] == (job != "round robin")
    options = {**SETTINGS[job][1], "stage": stage, "zero": {}}
    if job == "fp16":
        options["settings"] = {"fp16": {"enabled": True, "initial_scale_power": 3}}
    loaded, loss_scale = run_ranks(1, zero.resume_weights, tmp_path / "out", **options)
    assert_same_bits(loaded, zero.converted(run))
    assert loss_scale == (2**7 if job == "fp16" else 1)


@pytest.mark.parametrize("job", JOBS)
def test_the_example_loads_a_conversion_to_sharded(saved, tmp_path, job):
    run, state, _ = saved(job)
    ckptop("reshard", run, tmp_path / "out", "--to", "sharded", "--world-size", 2)

    engine_only = {"stage", "bf16", "two_groups"}
    options = {key: value for key, value in JOBS[job][1].items() if key not in engine_only}
    loaded = run_ranks(2, fsdp.load_sharded, tmp_path / "out", **options)
    # The job is in float32, so it widens a frozen weight that bf16 training saved.
    widened = {name: weight.float() for name, weight in zero.converted(run).items()}
    assert_same_bits(loaded.weights, widened)
    assert loaded.optimizer.keys() == state.optimizer.keys()
    for name, slots in loaded.optimizer.items():
        assert slots.pop("step") == 2
        assert_same_bits(slots, state.optimizer[name])
