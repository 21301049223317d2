"""Frames with captions, encoded as they come."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path

import imageio_ffmpeg
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pacecar.core.errors import RunError

MAX_FPS = {".mp4": 60, ".gif": 25}
SUFFIXES = tuple(MAX_FPS)

_ATARI_WIDTH = 160
_MIN_WIDTH = 320
_STRIP_HEIGHT, _MARGIN = 44, 10
_COLUMNS = (0, 0.22, 0.74, 1)

# Each frame has a palette of its own, or ffmpeg would hold them all back to choose one.
_GIF = "split[a][b];[a]palettegen=64:stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"


def captioned(screen: np.ndarray, captions: Mapping[str, str]) -> np.ndarray:
    """The screen, enlarged if it is small, over a strip with three captions. Its sides are even."""
    height, width = screen.shape[:2]
    scale = -(-_MIN_WIDTH // width)
    wide_pixels = width == _ATARI_WIDTH and height > width  # as a television showed them
    size = (width * scale, height * (1 if wide_pixels else scale))
    frame = Image.new(
        "RGB", (size[0] + size[0] % 2, size[1] + size[1] % 2 + _STRIP_HEIGHT), "#16191d"
    )
    frame.paste(Image.fromarray(screen.astype(np.uint8)).resize(size, Image.Resampling.NEAREST))

    draw, room = ImageDraw.Draw(frame), frame.width - 2 * _MARGIN
    for (name, text), (left, right) in zip(
        captions.items(), itertools.pairwise(_COLUMNS), strict=True
    ):
        x, y = _MARGIN + round(left * room), frame.height - _STRIP_HEIGHT
        fits = (n for n in range(15, 8, -1) if _font(n).getlength(text) < (right - left) * room - 8)
        draw.text((x, y + 5), name, "#9aa4af", _font(11))
        draw.text((x, y + 35), text, "white", _font(next(fits, 8)), anchor="ls")
    return np.asarray(frame)


def write(path: Path, frames: Iterator[np.ndarray], fps: float) -> int:
    """Returns how many frames there were."""
    first, count = next(frames), 0
    if path.suffix.lower() == ".gif":
        options = {"codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", _GIF]}
    else:
        options = {"codec": "libx264", "output_params": ["-crf", "20", "-movflags", "+faststart"]}
    size = first.shape[1], first.shape[0]
    writer = imageio_ffmpeg.write_frames(
        path, size, fps=fps, quality=None, macro_block_size=1, ffmpeg_log_level="error", **options
    )
    with closing(writer):
        writer.send(None)
        for frame in itertools.chain([first], frames):
            if frame.shape != first.shape:
                raise RunError("the environment's screen changed its size during the game")
            writer.send(frame)
            count += 1
    if not (path.exists() and path.stat().st_size):
        raise RunError("ffmpeg wrote no film")
    return count


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(
        Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSansMono.ttf"), size
    )
