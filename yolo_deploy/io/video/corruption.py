"""Detect that a video is corrupt or truncated. FFmpeg skips what is lost, and raises no error."""

from typing import Any

from yolo_deploy.io.video.ffmpeg import Log

# These demuxers report what they skip only in FFmpeg's log.
_SKIPPING_DEMUXERS = ("asf", "flv", "matroska,webm", "mpegts", "ogg")
# When MPEG-TS files are concatenated, one of the last few packets of the first is marked corrupt.
_PACKETS_BEFORE_A_JOIN = 3
# A recorder stores a frame that it dropped as an empty one, which the AVI demuxer skips.
_MAX_DROPPED_AT_THE_END = 3


class CorruptionCheck:
    """Watches a video's packets and frames as they are read."""

    def __init__(self, container: Any, log: Log) -> None:
        self._container, self._log = container, log
        self._may_be_concatenated = container.format.name in ("mpegts", "hls")
        self._has_lost_data, self._end = False, 0.0
        # A capture may start between key frames, and errors before the first one are normal.
        self._has_seen_good_frame = False
        self._packets_since_corrupt = self._frames_remaining = 0

    def on_packet(self, packet: Any, is_video: bool) -> None:
        self._has_lost_data |= any(origin in _SKIPPING_DEMUXERS for _, origin, _ in self._log)
        self._log.clear()
        # Audio packets count too, since the audio may run on after the last frame.
        if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
            self._end = max(
                self._end, float((timestamp + (packet.duration or 0)) * packet.time_base)
            )
        if is_video and packet.dts is not None and self._container.format.name == "avi":
            # An AVI's DTS is a frame index, so it ends below the frame count if frames were lost.
            self._frames_remaining = packet.stream.frames - packet.dts - 1
        if not (is_video and self._has_seen_good_frame):
            return
        if self._may_be_concatenated and packet.is_keyframe:
            self._packets_since_corrupt = 0  # The next file starts here, and nothing was lost.
        elif packet.is_corrupt or self._packets_since_corrupt:
            self._packets_since_corrupt += 1
            self._has_lost_data |= self._packets_since_corrupt > _PACKETS_BEFORE_A_JOIN

    def on_frame(self, frame: Any) -> None:
        self._has_seen_good_frame |= frame.key_frame or not frame.is_corrupt
        self._has_lost_data |= self._has_seen_good_frame and frame.is_corrupt

    def on_undecodable_packet(self) -> None:
        self._has_lost_data |= self._has_seen_good_frame

    def is_corrupt(self) -> bool:
        """Return whether any part was lost. Call this once the whole video has been read."""
        # This compares times and not frame counts, since a trimmed file keeps unshown frames.
        # An MPEG-TS file states no duration, and FFmpeg's estimate is wrong after concatenation.
        seconds = 0 if self._container.format.name == "mpegts" else self._container.duration or 0
        is_truncated = 0 < self._end < 0.98 * seconds / 1_000_000 - 1
        is_truncated |= self._frames_remaining > _MAX_DROPPED_AT_THE_END
        return self._has_lost_data or is_truncated or self._packets_since_corrupt > 0
