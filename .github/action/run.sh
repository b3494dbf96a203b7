#!/usr/bin/env bash
# Runs the scenarios in $PATHS, and ends with towtank's exit code.
set -euo pipefail
arguments=(run --output markdown "--shard=$SHARD")
[ -z "$JUNIT" ] || arguments+=("--junit=$JUNIT")
arguments+=(--)
while IFS= read -r path; do
    [ -z "$path" ] || arguments+=("$path")
done <<<"$PATHS"

# Errors quote the scenarios, and the runner would obey a line of theirs that starts with two colons.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token" >&2
trap 'echo "::$token::" >&2' EXIT
code=0
"${PROGRAM:-$RUNNER_TEMP/towtank/bin/towtank}" "${arguments[@]}" >>"$GITHUB_STEP_SUMMARY" || code=$?
# A wrong flag, or a file that cannot be written, is no scenario's failure.
[ "$code" -le 1 ] || printf '\n**towtank ended with exit code %s.** The log has the cause.\n' "$code" >>"$GITHUB_STEP_SUMMARY"
exit "$code"
