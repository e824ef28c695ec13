#!/usr/bin/env bash
# Packs Coterie and its pinned packages into one archive, for executors that have only Python.
# Run it with the executors' Python version and platform. docs/clusters.md says how to ship it.
#
#   deploy/pack.sh coterie-env.tar
set -euo pipefail

archive=${1:?Name the archive to write, such as coterie-env.tar}
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# pyspark is left out: Spark gives the workers its own.
python3 -m pip install --quiet --no-deps --target "$work" -r "$here/requirements.txt" "$here/.."
# Spark refuses an archive that has an entry for ".", so the names are listed.
ls "$work" | tar --create --auto-compress --file "$archive" --directory "$work" --files-from -
