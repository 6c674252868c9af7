import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from harness import (
    assert_same_bits,
    assert_same_state,
    assert_sound_archives,
    ckptop,
    ckptop_json,
    exported,
)
from jobs import models, verl_layout, verl_loader
from jobs.ranks import run_ranks
from wizard import run_wizard

CRITIC = {"family": "net", "buffer": True}


@pytest.mark.parametrize(
    ("layout", "before", "after", "options"),
    [
        ("fsdp", 4, 3, {}),
        ("fsdp", 2, 1, {}),
        ("fsdp", 1, 3, {}),
        ("hsdp", 4, 6, {}),
        ("hsdp", 4, 2, {}),
        ("tp", 4, 6, CRITIC),
        ("tp", 4, 2, CRITIC),
        ("tp", 2, 4, CRITIC),
        ("plain", 1, 3, {"tie_word_embeddings": True}),
        ("plain", 1, 2, CRITIC),
    ],
)
def test_verl_resumes_at_another_world_size_and_saves_with_dcp(
    tmp_path, layout, before, after, options
):
    source, out = tmp_path / "global_step_2/actor", tmp_path / "out"
    saved = run_ranks(before, verl_layout.save_role, source, layout=layout, **options)
    receipt = ckptop_json("reshard", source, out, "--world-size", after)["components"]
    assert (receipt["weights"], receipt["optimizer"], receipt["rng"]) == (
        "exact",
        "exact",
        "copied",
    )

    assert len(list(out.glob("*.pt"))) == 3 * after
    assert_sound_archives(out.glob("*.pt"), weights_only=False)
    settings = json.loads((out / "fsdp_config.json").read_text())
    assert settings == {"FSDP_version": 2, "world_size": after}

    again = tmp_path / "step_3"
    options = {**options, "layout": "fsdp" if layout == "plain" else layout}
    loaded, stepped, scheduler = run_ranks(after, verl_loader.resume, out, again, **options)
    assert_same_state(loaded, saved)
    assert (scheduler["step_size"], scheduler["last_epoch"]) == (100, 1)
    assert all(slots["step"] == 3 for slots in stepped.optimizer.values())

    ckptop("export", again, tmp_path / "export", "--raw")
    assert_same_bits(exported(tmp_path / "export"), stepped.weights)


@pytest.fixture(scope="module")
def two_roles(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    step = run / "global_step_2"
    actor = run_ranks(3, verl_layout.save_role, step / "actor", tie_word_embeddings=True)
    critic = run_ranks(3, verl_layout.save_role, step / "critic", **CRITIC)
    verl_layout.finish_step(run, 2)
    return step, actor, critic


def test_verl_resumes_the_wizards_run_by_its_tracker_with_the_same_losses(two_roles):
    step, actor, critic = two_roles
    told = run_wizard(step.parent, step.name)
    assert (told.world_size, told.flags[0]) == (2, "trainer.resume_mode=auto")

    roles = {"actor": {"tie_word_embeddings": True}, "critic": CRITIC}
    global_step, data, resumed = run_ranks(2, verl_loader.resume_driver, told.flags, roles)
    assert (global_step, data) == (2, torch.load(step / "data.pt"))
    for role, saved in {"actor": actor, "critic": critic}.items():
        loaded, losses = resumed[role]
        assert_same_state(loaded, saved)
        # Every rank sees the same batch, so one process computes what the job would have.
        model = models.build(**roles[role])
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        models.train(model, optimizer, 2)
        assert losses == pytest.approx(verl_loader.next_losses(model, optimizer, 2), rel=1e-5)


def test_transformers_loads_the_actor_exported_from_a_run(two_roles, tmp_path):
    step, actor, _ = two_roles
    ckptop("export", step.parent, tmp_path / "out")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype=torch.float32)
    assert_same_bits(model.state_dict(), actor.weights)
