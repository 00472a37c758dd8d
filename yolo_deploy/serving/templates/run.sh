#!/usr/bin/env bash
# Shows the detections in a video file or a URI. SINK=fakesink runs it with no display.
set -euo pipefail

fail() { echo "error: $1" >&2; exit 1; }

case "${1:-}" in
    *://*)
        # These characters are percent-encoded, because gst-launch would treat them as syntax.
        uri=$1
        for character in '"' "'" \\ ' ' $'\t' $'\n'; do
            uri=${uri//"$character"/$(printf %%%02X "'$character")}
        done
        ;;
    *)
        [ -f "${1:-}" ] || fail "name a video: ./run.sh FILE|URI"
        # The file is passed by its descriptor, so that its name need not be encoded as a URI.
        exec 3<"$1"
        uri=file:///dev/fd/3
        ;;
esac
script=$(realpath -- "$0")
cd "${script%/*}"
[ -f model.engine ] || fail "there is no engine yet. Run ./build.sh."

# nvstreammux brings every source to one size. Padding there keeps the objects' shapes.
exec gst-launch-1.0 uridecodebin "uri=$uri" ! nvvideoconvert ! mux.sink_0 \
    nvstreammux name=mux batch-size=1 enable-padding=1 \
    width="${WIDTH:-1920}" height="${HEIGHT:-1080}" \
    ! nvinfer config-file-path=nvinfer.txt ! nvvideoconvert \
    ! nvdsosd display-mask=@DISPLAY_MASK@ ! "${SINK:-nveglglessink}"
