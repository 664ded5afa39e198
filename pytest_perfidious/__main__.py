import sys

from pytest_perfidious.cli import main

sys.exit(main())
