"""For the Megatron and torchtitan rows: native_trainers.py NAME OUTPUT INPUT...

`megatron_save` and `torchtitan_save` make an input: the trainer's own save of a transformers model.
`to_hf` and `from_hf` take the steps of torchtitan's scripts/checkpoint_conversion, which its wheel
leaves out. They build the model in bfloat16, which is quicker than the scripts' float32.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

TORCHTITAN = "torchtitan-0.4"


def megatron_save(output, model):
    from harness import ckptop_json
    from releases import Release

    with tempfile.TemporaryDirectory(dir=Path(output).parent) as scratch:
        start, run = Path(scratch, "start"), Path(scratch, "run")
        flags = ckptop_json("export", model, start, "--to", "megatron")["load_flags"]
        flags += ["--bf16", "--tensor-model-parallel-size", "2"]
        with Release("megatron-0.21") as release:
            release.run(2, "load_and_save", flags, run)
        shutil.move(run / "iter_0000020", output)


def torchtitan_save(output, model):
    from harness import ckptop_json
    from releases import Release

    with tempfile.TemporaryDirectory(dir=Path(output).parent) as scratch:
        start, run = Path(scratch, "start"), Path(scratch, "run")
        result = ckptop_json("export", model, start, "--to", TORCHTITAN)
        with Release(TORCHTITAN) as release:
            release.run(2, "load_and_save", _config(model), result, run)
        shutil.move(run / "checkpoint/step-20", output)


def to_hf(output, save, model):
    dcp, state, adapter = _empty_model(model)
    dcp.load(state, checkpoint_id=save)
    writer = dcp.HuggingFaceStorageWriter(
        output, save_distributed=True, enable_consolidation=True, thread_count_consolidation=2
    )
    dcp.save(adapter.to_hf(state), storage_writer=writer)


def from_hf(output, model):
    dcp, state, adapter = _empty_model(model)
    weights = adapter.to_hf(state)
    dcp.load(weights, storage_reader=dcp.HuggingFaceStorageReader(model))
    dcp.save(adapter.from_hf(weights), checkpoint_id=output)


def _empty_model(model_directory):
    from releases import use_release

    use_release(TORCHTITAN)
    import torch
    import torch.distributed.checkpoint as dcp

    import torchtitan_on_cpu

    torchtitan_on_cpu.install(os.environ["TRAINER_VERSION"])
    from torchtitan.models.llama3.state_dict_adapter import Llama3StateDictAdapter

    from torchtitan_models import build

    print(f"imported at {time.time()}", flush=True)
    torch.set_num_threads(2)
    torch.set_default_dtype(torch.bfloat16)
    model = build(_config(model_directory))
    return dcp, model.state_dict(), Llama3StateDictAdapter(model.config, None)


def _config(model_directory):
    return json.loads(Path(model_directory, "config.json").read_text())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
