#!/usr/bin/env bash
# Builds a stand-in for the official Python image from this machine's Debian mirror, for engines that can pull
# nothing, and downloads the wheels that the Dockerfile needs into .cache/wheels. Needs root and debootstrap.
set -euo pipefail
cd "$(dirname "$0")/../.."
image=peerfuse-test-base
if ! docker image inspect "$image" >/dev/null 2>&1; then
  release=$(. /etc/os-release && echo "$VERSION_CODENAME")
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" "Origin: Debian" | sed -n 1p)
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  chmod 755 "$root"
  debootstrap --variant=minbase --include=python3,python3-venv "$release" "$root" "$mirror" >/dev/null
  rm -rf "$root"/var/cache/apt/archives/*.deb
  tar -C "$root" -c . | docker import - "$image"
fi
version=$(docker run --rm --network none "$image" python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
needs=$(.venv/bin/python -c '
import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
extras = [need for name in ("onnx", "privacy", "serve") for need in project["optional-dependencies"][name]]
print(*[need.partition(";")[0] for need in project["dependencies"] + extras])')
# shellcheck disable=SC2086
.venv/bin/pip download --quiet --only-binary :all: --python-version "$version" --dest .cache/wheels setuptools $needs
