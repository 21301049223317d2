"""200 times `kill -9`, at random moments of saving."""

import sys
import tempfile

from common import TESTS, judge

KILLS = 200

if __name__ == "__main__":
    sys.path.append(str(TESTS))
    from crashing import kill_while_saving

    with tempfile.TemporaryDirectory() as folder:
        halves = kill_while_saving(folder, KILLS, seed=0)  # raises unless it resumes each time
    print(f"resumed after each of {KILLS} kills, {halves} of them with a file half written")
    sys.exit(not judge("crashes", {"kills": KILLS, "half_written": halves}, halves > 0))
