#!/usr/bin/env bash
# Copies mesh-config/ and the module to a folder, with the module's bytes and hash filled in.
set -euo pipefail
(($# == 2)) || { echo "usage: $0 MODULE FOLDER" >&2; exit 2; }
module=$1 folder=$2

mkdir -p "$folder"
cp "$module" "$folder"
hash=$(shasum -a 256 "$module")
for file in "$(dirname "$0")"/../mesh-config/*.yaml; do
  # A script file, since the module is too long for an argument.
  sed -f <(echo "s|MESHSCALE_FILTER_BASE64|$(base64 <"$module" | tr -d '\n')|; s|MESHSCALE_FILTER_SHA256|\"${hash%% *}\"|") \
    "$file" >"$folder/${file##*/}"
done
