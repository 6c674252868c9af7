import pytest
import torch
from megatron.energon.tools.checkpoint import command_redist

from harness import assert_sound_archives, ckptop, ckptop_json
from jobs import energon

RANKS, WORKERS = 2, 2
WRAPPER = "dataloader_state_dict"

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*use of fork"
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return energon.make_dataset(tmp_path_factory.mktemp("energon") / "data")


@pytest.fixture(scope="module")
def states(dataset):
    """Saved in the middle of a round, so that next_worker_id is not 0."""
    return energon.states(dataset, world_size=RANKS, workers=WORKERS, batches=5)


@pytest.mark.parametrize(("size", "wrapped"), [(1, False), (2, False), (4, False), (4, True)])
def test_loaders_give_the_same_samples_as_after_energons_redist(
    dataset, states, tmp_path, size, wrapped
):
    files = save_ranks(states, tmp_path, wrapped=wrapped)
    ckptop("redist", *files, tmp_path / "ours", "--new-world-size", size)
    theirs = energon_redist(files, tmp_path / "theirs", size)
    ours = sorted((tmp_path / "ours").iterdir())

    assert [file.name for file in ours] == [file.name for file in theirs]
    assert_sound_archives(ours, weights_only=False)
    assert samples(dataset, load(ours, wrapped)) == samples(dataset, load(theirs, wrapped))


def test_a_global_file_gives_the_same_samples_as_rank_files(dataset, states, tmp_path):
    # Energon's own tool fails on a single file, so it is given the same states rank by rank.
    theirs = energon_redist(save_ranks(states, tmp_path), tmp_path / "theirs", 4)
    torch.save(states, tmp_path / "global.pt")
    ckptop("redist", tmp_path / "global.pt", tmp_path / "ours", "--new-world-size", 4)
    [ours] = load([tmp_path / "ours/global.pt"])
    assert samples(dataset, ours) == samples(dataset, load(theirs))


def test_no_sample_is_lost_or_repeated(dataset, states, tmp_path):
    ckptop("redist", *save_ranks(states, tmp_path), tmp_path / "ours", "--new-world-size", 1)
    [merged] = samples(dataset, load((tmp_path / "ours").iterdir()))
    assert sorted(merged) == sorted(batch for rank in samples(dataset, states) for batch in rank)


def test_info_reports_what_the_loaders_saved(states, tmp_path):
    info = ckptop_json("info", *save_ranks(states, tmp_path))
    assert (info["kind"], info["world_size"], info["workers_per_rank"]) == ("per-rank", 2, 2)
    assert info["micro_batch_size"] == energon.BATCH_SIZE
    assert info["next_worker_ids"] == [state.next_worker_id for state in states] == [1, 1]


def save_ranks(states, directory, wrapped=False):
    files = [directory / f"loader_{rank:02}.pt" for rank in range(len(states))]
    for file, state in zip(files, states, strict=True):
        torch.save({WRAPPER: state} if wrapped else state, file)
    return files


def energon_redist(files, directory, size):
    directory.mkdir()
    arguments = [*map(str, files), str(directory), f"--new-world-size={size}"]
    command_redist.main(arguments, standalone_mode=False)
    return sorted(directory.iterdir())


def load(files, wrapped=False):
    values = [torch.load(file, weights_only=False) for file in files]
    return [value[WRAPPER] if wrapped else value for value in values]


def samples(dataset, states):
    """Per rank, the next 40 batches of each worker, which crosses the end of an epoch."""
    workers = RANKS * WORKERS // len(states)
    options = {"world_size": len(states), "workers": workers, "batches": 40 * workers}
    return [
        energon.read(dataset, rank=rank, state=state, **options)[0]
        for rank, state in enumerate(states)
    ]
