import sys

from kgeflow.flows.cli import main

sys.exit(main())
