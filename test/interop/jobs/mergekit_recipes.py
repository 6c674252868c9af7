"""Runs mergekit on each recipe that is named, and writes the result beside it."""

import sys
from pathlib import Path

import yaml
from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge

if __name__ == "__main__":
    options = MergeOptions(copy_tokenizer=False, write_model_card=False, quiet=True, random_seed=0)
    for recipe in map(Path, sys.argv[1:]):
        configuration = MergeConfiguration.model_validate(yaml.safe_load(recipe.read_text()))
        run_merge(configuration, str(recipe.with_suffix("")), options)
