import sys

from pacecar.cli import main

sys.exit(main())
