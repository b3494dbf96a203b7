name: towtank
description: Runs a folder of towtank scenarios, and writes the failures and snapshot diffs to the job's summary.

inputs:
  path:
    description: Scenario files or folders, one on each line
    required: true
  shard:
    description: The part of the scenarios to run, such as 2/4
    default: 1/1
  junit:
    description: A file to write JUnit XML to
    default: ""
  program:
    description: A towtank that is installed already. Without it, the action uses the one of its own revision
    default: ""

runs:
  using: composite
  steps:
    - id: source
      if: inputs.program == ''
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/.github/action/fingerprint.sh"
    - id: cache
      if: inputs.program == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/towtank
        key: towtank-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.fingerprint }}
    - if: inputs.program == '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        REPOSITORY: ${{ github.action_repository }}
        REVISION: ${{ github.action_ref }}
      run: bash "$GITHUB_ACTION_PATH/.github/action/install.sh"
    # Saved at once: actions/cache saves nothing after a job that fails.
    - if: inputs.program == '' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/towtank
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - shell: bash
      env:
        PROGRAM: ${{ inputs.program }}
        PATHS: ${{ inputs.path }}
        SHARD: ${{ inputs.shard }}
        JUNIT: ${{ inputs.junit }}
      run: bash "$GITHUB_ACTION_PATH/.github/action/run.sh"
