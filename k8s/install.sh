#!/bin/sh
# The image's Python packages, at the tested versions. It installs with whichever pip is first on PATH.
set -eu
cd "$(dirname "$0")/.."
pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "$(grep '^torch==' constraints.txt)"
pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"
offbook list
