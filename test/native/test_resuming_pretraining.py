"""Whatever file of a save is removed or cut short, the trainer resumes if ckptop says it will."""

import pytest

from damage import offered
from models import config_of
from releases import Release
from test_megatron import GROUPS, SHARED_FLAGS, words


def test_megatron(tmp_path):
    flags = words(SHARED_FLAGS, GROUPS, "--pipeline-model-parallel-size 2")
    with Release("megatron-0.21") as megatron:
        expected = megatron.run(2, "save_two_steps", flags, tmp_path / "run")
        for label, save in offered(tmp_path / "run/iter_0000002", tmp_path / "copies").items():
            assert megatron.run(2, "resume", flags, save) == expected, label


@pytest.mark.parametrize("has_rank_files", [False, True], ids=["DCP", "rank files"])
def test_torchtitan(tmp_path, has_rank_files):
    config, options = config_of("llama"), {"has_rank_files": has_rank_files}
    with Release("torchtitan-0.4") as titan:
        expected = titan.run(2, "save_two_steps", config, tmp_path / "run", **options)
        saves = offered(tmp_path / "run/checkpoint/step-2", tmp_path / "copies")
        states = titan.run(2, "resume_each", config, list(saves.values()), **options)
    assert dict(zip(saves, states, strict=True)) == dict.fromkeys(saves, expected)
