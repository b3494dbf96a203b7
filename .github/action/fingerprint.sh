#!/usr/bin/env bash
# Names the action's source for the cache. A branch or a tag can move, so its name will not do.
set -euo pipefail
cd "$GITHUB_ACTION_PATH"
sum=$(find Cargo.toml Cargo.lock controllers fakeapi harness machinery -type f | LC_ALL=C sort |
    git hash-object --no-filters --stdin-paths | git hash-object --stdin)
echo "fingerprint=$sum" >>"$GITHUB_OUTPUT"
