"""AVI videos that step through a volume, through OpenCV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import TRUNCATED_MESSAGE, FileContents, Series


def read_metadata(path: str) -> FileContents:
    properties = cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_COUNT
    with _open_video(path) as video:
        height, width, count = (int(video.get(name)) for name in properties)
    check_shape(height, width, count)
    return [Series(count)]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    with _open_video(path) as video:
        for index in range(max(frame_indices) + 1):
            if not video.grab():
                raise UnreadableScan(TRUNCATED_MESSAGE)
            if index in frame_indices:
                yield cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)


@contextmanager
def _open_video(path: str) -> Iterator[cv2.VideoCapture]:
    # FFmpeg chooses a format by content, and a playlist would make it open other files or addresses.
    with open(path, "rb") as stream:
        header = stream.read(12)
    if (header[:4], header[8:]) != (b"RIFF", b"AVI "):
        raise UnreadableScan("it is not an AVI file; export it again")
    video = cv2.VideoCapture(path)
    try:
        if not video.isOpened():
            raise UnreadableScan("it is damaged, or its codec is unknown; export it uncompressed or as Motion JPEG")
        yield video
    finally:
        video.release()
