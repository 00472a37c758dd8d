#!/usr/bin/env bash
# Shows the detections in a video file or a URI. SINK=fakesink runs it with no display.
set -euo pipefail

fail() { echo "error: $1" >&2; exit 1; }

case "${1:-}" in
    *://*) source=(urisourcebin "uri=$1") ;;
    *)
        [ -f "${1:-}" ] || fail "name a video: ./run.sh FILE|URI"
        # By descriptor, because gst-launch would parse the quotes in a name.
        exec 3<"$1"
        source=(filesrc location=/dev/fd/3)
        ;;
esac
cd "$(dirname "$0")"
[ -f model.engine ] || fail "there is no engine yet. Run ./build.sh."

# nvstreammux brings every source to one size. Padding there keeps the objects' shapes.
exec gst-launch-1.0 "${source[@]}" ! decodebin ! nvvideoconvert ! mux.sink_0 \
    nvstreammux name=mux batch-size=1 enable-padding=1 \
    width="${WIDTH:-1920}" height="${HEIGHT:-1080}" \
    ! nvinfer config-file-path=nvinfer.txt ! nvvideoconvert ! nvdsosd ! "${SINK:-nveglglessink}"
