import os
import sys

from ._process import program


def main() -> None:
    node, script = program()
    # Node replaces this process, so that signals and the exit status need no passing on.
    os.execv(node, [node, script, *sys.argv[1:]])


if __name__ == "__main__":
    main()
