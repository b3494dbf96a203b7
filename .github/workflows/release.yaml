name: release

on:
  push:
    tags: ["v*"]
  # Builds and tries everything, and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out wheels
          manylinux: 2_28
          rust-toolchain: stable
      - name: Install the wheel in a fresh environment
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index wheels/*.whl
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$("$RUNNER_TEMP/venv/bin/towtank" --version)" = "towtank ${GITHUB_REF_NAME#v}"
      - name: Copy the example out of the checkout
        run: cp -R fixtures/aks-provisioning "$RUNNER_TEMP/example"
      - uses: ./
        with:
          program: ${{ runner.temp }}/venv/bin/towtank
          path: ${{ runner.temp }}/example
      - name: Pack the same binary alone
        run: |
          mkdir dist
          cp wheels/*.whl dist
          tar -czf "dist/towtank-$RUNNER_OS-$RUNNER_ARCH.tar.gz" LICENSE -C "$RUNNER_TEMP/venv/bin" towtank
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum towtank-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps." \
            towtank-* SHA256SUMS
