"""One rank's process, which torchrun starts: python -m learning.backends.sharded FOLDER."""

import sys
from pathlib import Path

from learning.start_up import long_lived_objects

if __name__ == "__main__":
    with long_lived_objects():
        from learning.backends.sharded import worker

    worker.main(Path(sys.argv[1]))
