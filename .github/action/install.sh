#!/usr/bin/env bash
# Puts towtank in $RUNNER_TEMP/towtank/bin: the release's binary if the action's revision has one, or else a build.
set -euo pipefail
root=$RUNNER_TEMP/towtank
archive=towtank-$RUNNER_OS-$RUNNER_ARCH.tar.gz
mkdir -p "$root/bin"

# An action that is used by its path has neither a repository nor a revision.
if [ -n "$REVISION" ] &&
    gh release download "$REVISION" --repo "$REPOSITORY" --pattern "$archive" --dir "$RUNNER_TEMP" --clobber; then
    tar -xzf "$RUNNER_TEMP/$archive" -C "$root/bin" towtank
else
    echo "No release has $archive for this revision, so towtank is built from source. Later runs take it from the cache."
    rustup toolchain install stable --profile minimal --no-self-update
    cd "$GITHUB_ACTION_PATH"
    cargo +stable install --locked --path harness --root "$root" --target-dir "$RUNNER_TEMP/towtank-build"
fi
