#!/usr/bin/env bash
# Packs what `make package` built. Needs no container engine.
#   package.sh chart FILTER.wasm FOLDER    writes FOLDER/meshscale-VERSION.tgz
#   package.sh image STATIC_BINARY FOLDER  writes FOLDER/meshscale-VERSION.oci.tar
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$root/Cargo.toml")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

chart() {
  cp -RL "$root/deploy/chart" "$stage/meshscale"
  cp "$1" "$stage/meshscale/files/meshscale_filter.wasm"
  helm package "$stage/meshscale" --version "$version" --app-version "$version" --destination "$2" >/dev/null
}

# The same input gives the same digest.
archive() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=a+rX -c "$@"; }
digest() { sha256sum "$1" | cut -d' ' -f1; }

# Stores a file as a blob, and prints the fields of its descriptor.
blob() { # FILE MEDIA_TYPE
  cp "$1" "$stage/image/blobs/sha256/$(digest "$1")"
  echo "\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"sha256:$(digest "$1")\", \"size\": $(wc -c <"$1")"
}

image() {
  local output architecture name=localhost/meshscale:$version
  output=$(realpath "$2")/meshscale-$version.oci.tar
  case $(uname -sm) in
    "Linux x86_64") architecture=amd64 ;;
    "Linux aarch64") architecture=arm64 ;;
    *) echo "error: the image holds this machine's binary, so build it on Linux" >&2 && exit 1 ;;
  esac
  mkdir -p "$stage/image/blobs/sha256"
  install -m 555 "$1" "$stage/meshscale"
  install -m 444 "$root/LICENSE" "$stage/LICENSE"
  cd "$stage"
  archive -f layer.tar LICENSE meshscale
  gzip --keep --no-name layer.tar
  cat >config.json <<END
{"architecture": "$architecture", "os": "linux", "config": {"User": "65532:65532", "Entrypoint": ["/meshscale"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest layer.tar)"]}}
END
  cat >manifest.json <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(blob config.json config.v1+json)}, "layers": [{$(blob layer.tar.gz layer.v1.tar+gzip)}]}
END
  cat >image/index.json <<END
{"schemaVersion": 2, "manifests": [{$(blob manifest.json manifest.v1+json),
 "annotations": {"io.containerd.image.name": "$name", "org.opencontainers.image.ref.name": "$version"}}]}
END
  echo '{"imageLayoutVersion": "1.0.0"}' >image/oci-layout
  archive -f "$output" -C image blobs index.json oci-layout
}

case ${1:-}/$# in
  chart/3 | image/3) mkdir -p "$3" && "$@" ;;
  *) echo "usage: $0 chart|image INPUT FOLDER" >&2 && exit 2 ;;
esac
