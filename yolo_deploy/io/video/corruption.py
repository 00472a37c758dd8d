"""Noticing that a part of a video is lost. FFmpeg reads on past damage, and raises no error."""

from typing import Any

from yolo_deploy.io.video.ffmpeg import Log

# These demuxers report what they skip only in FFmpeg's log.
_SKIPPING_DEMUXERS = ("asf", "flv", "matroska,webm", "mpegts", "ogg")
# Where two MPEG-TS files are joined, one of the last few packets of the first is marked corrupt.
_PACKETS_BEFORE_A_JOIN = 3
# A recorder stores a frame that it dropped as an empty one, which the AVI demuxer passes over.
_DROPPED_AT_THE_END = 3


class DamageCheck:
    """Watches a video's packets and frames as they are read."""

    def __init__(self, container: Any, log: Log) -> None:
        self._container, self._log = container, log
        self._may_be_joined = container.format.name in ("mpegts", "hls")
        self._is_damaged, self._end = False, 0.0
        # A capture may start between key frames, and what precedes the first is no damage.
        self._has_started = False
        self._packets_since_corrupt = self._frames_to_come = 0

    def see_packet(self, packet: Any, is_video: bool) -> None:
        self._is_damaged |= any(origin in _SKIPPING_DEMUXERS for _, origin, _ in self._log)
        self._log.clear()
        # Sound counts too, since it may run on after the picture.
        if (tick := packet.dts if packet.pts is None else packet.pts) is not None:
            self._end = max(self._end, float((tick + (packet.duration or 0)) * packet.time_base))
        if is_video and packet.dts is not None and self._container.format.name == "avi":
            # An AVI's clock counts its frames, so those that were lost leave it short.
            self._frames_to_come = packet.stream.frames - packet.dts - 1
        if not (is_video and self._has_started):
            return
        if self._may_be_joined and packet.is_keyframe:
            self._packets_since_corrupt = 0  # The next file starts here, and nothing was lost.
        elif packet.is_corrupt or self._packets_since_corrupt:
            self._packets_since_corrupt += 1
            self._is_damaged |= self._packets_since_corrupt > _PACKETS_BEFORE_A_JOIN

    def see_frame(self, frame: Any) -> None:
        self._has_started |= frame.key_frame or not frame.is_corrupt
        self._is_damaged |= self._has_started and frame.is_corrupt

    def see_undecodable_packet(self) -> None:
        self._is_damaged |= self._has_started

    def has_found_damage(self) -> bool:
        """Give the verdict, once the whole video has been read."""
        # By time and not by count, since a trimmed file keeps frames that it does not show.
        # An MPEG-TS file states no duration, and FFmpeg's estimate is wrong for a joined one.
        seconds = 0 if self._container.format.name == "mpegts" else self._container.duration or 0
        is_cut = 0 < self._end < 0.98 * seconds / 1_000_000 - 1
        is_cut |= self._frames_to_come > _DROPPED_AT_THE_END
        return self._is_damaged or is_cut or self._packets_since_corrupt > 0
