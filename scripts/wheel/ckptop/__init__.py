"""Watch, verify, export, reshard and average training checkpoints.

Each command of ckptop is a function here. It takes the command's arguments in order and its
options by keyword, and returns what `--json` prints. The types of those are in `ckptop.results`.
"""

from . import results as results
from ._commands import *  # noqa: F403
from ._process import CheckpointWarning as CheckpointWarning
from ._process import Error as Error
