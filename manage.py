#!/usr/bin/env python
import sys

from webapp.cli.commands import main

if __name__ == "__main__":
    main(["manage", *sys.argv[1:]])
