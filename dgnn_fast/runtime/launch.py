"""What torchrun says about this process. Imports nothing heavy."""

import os


def is_one_of_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ


def launched_rank() -> int:
    return int(os.environ.get("RANK", 0)) if is_one_of_several() else 0


def processes_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))
