"""200 times `kill -9`, at random moments of a command that does little but save."""

import sys
import tempfile

from common import TESTS, judge

KILLS = 200

if __name__ == "__main__":
    sys.path.append(str(TESTS))
    from crashing import kill_while_saving

    with tempfile.TemporaryDirectory() as folder:
        halves = kill_while_saving(folder, KILLS, seed=0)  # raises unless it resumes each time
    print(f"resumed after each of {KILLS} kills, {halves} of them in the middle of a checkpoint")
    sys.exit(not judge("crashes", {"kills": KILLS, "within_a_checkpoint": halves}, halves > 0))
