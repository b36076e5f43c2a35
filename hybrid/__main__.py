"""Entry point of `python -m hybrid`."""

import sys

from hybrid.cli.quick_check import replay_if_unchanged

if not replay_if_unchanged(sys.argv[1:]):
    from hybrid.cli.main import main

    main()
