"""A film or a GIF of a policy at play."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from ..core.checkpoints import replacing
from ..core.errors import UserError, extra
from ..envs.batch import Batch
from ..envs.tasks import EnvTask, Task
from ..envs.trial import blamed
from .evaluation import LONGEST_EPISODE, free_index, play_episodes
from .saved import SavedPolicy

CODECS = {".gif": "gif", ".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9"}
ENOUGH_SECONDS = 10  # short episodes follow each other until the film is this long
LONGEST_SECONDS = 300
SMALLEST_SIDE = 240  # a tiny grid is enlarged


def check_film(path: Path) -> None:
    if path.suffix.lower() not in CODECS:
        raise UserError(f"A film's name must end in one of {', '.join(CODECS)}, and {path.name} does not.")
    extra("imageio_ffmpeg", "video")


def filmed_copy(policy: SavedPolicy, task: EnvTask) -> Batch:
    index = free_index(policy)
    with blamed(f"{task.recipe.name} cannot be made with render_mode='rgb_array'"):
        return task.make(range(index, index + 1), policy.snapshot.copies, longest=LONGEST_EPISODE, film=True)


def film(policy: SavedPolicy, task: Task, path: Path, episodes: int, seed: int, sample: bool) -> None:
    """Of up to `episodes`, on one copy. Frames go straight to the encoder, so memory does not grow."""
    if not isinstance(task, EnvTask):
        raise UserError("--video needs an environment that can render, and this run is of a board game.")
    codec = CODECS[path.suffix.lower()]
    with closing(filmed_copy(policy, task)) as batch, replacing(path) as partial:
        frames = _frames(batch, policy, episodes, np.random.default_rng(seed), sample)
        first = next(frames)
        height, width, _ = first.shape
        zoom = -(-SMALLEST_SIDE // max(height, width))
        filters = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor," + (
            "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
            if codec == "gif"
            else "pad=ceil(iw/2)*2:ceil(ih/2)*2"  # video codecs need even sides
        )
        writer = extra("imageio_ffmpeg", "video").write_frames(
            str(partial),
            (width, height),
            fps=batch.frames_per_second,
            codec=codec,
            pix_fmt_out="pal8" if codec == "gif" else "yuv420p",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            # Each frame of a GIF has a palette of its own, which ffmpeg overlooks when it stores only what changed.
            output_params=["-vf", filters, *["-gifflags", "0"] * (codec == "gif")],
        )
        with closing(writer):
            writer.send(None)
            writer.send(first)
            for frame in frames:
                if frame.shape != first.shape:
                    raise UserError(f"render() of {batch.name} went from shape {first.shape} to {frame.shape}.")
                writer.send(frame)


def _frames(
    batch: Batch, policy: SavedPolicy, episodes: int, rng: np.random.Generator, sample: bool
) -> Iterator[np.ndarray]:
    count = 0
    for _ in range(episodes):
        for _ in play_episodes(batch, policy, 1, rng, sample):
            yield from (as_frame(picture, batch.name) for picture in batch.take_pictures())
            if (count := count + 1) >= LONGEST_SECONDS * batch.frames_per_second:
                return
        if count >= ENOUGH_SECONDS * batch.frames_per_second:
            return


def as_frame(picture: object, name: str) -> np.ndarray:
    frame = np.asarray(picture)
    if frame.dtype != np.uint8 or frame.ndim not in (2, 3) or frame.shape[2:] not in ((), (1,), (3,), (4,)):
        gave = f"{frame.dtype} of shape {frame.shape}" if isinstance(picture, np.ndarray) else type(picture).__name__
        raise UserError(
            f"For a film, render() of {name} must return a uint8 array [height, width, 3] when render_mode is "
            f"'rgb_array'. It gave {gave}."
        )
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3)))
