"""Train a system: python core/train.py --corpus chitchat --system pcm-ta"""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts this folder on the path, but a checkout that isn't installed needs its parent.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

    from core.cli import main

    sys.exit(main(["train", *sys.argv[1:]]))
