name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm # .ci/run takes Chromium and hipcc from Debian
      options: --init # a test that kills a process needs someone to reap its children
    env:
      NBKIT_SCREENSHOTS: /tmp/screenshots
    steps:
      - uses: actions/checkout@v4
      - name: Run the demo, which brings the small CPU build of torch
        run: make run
      - name: Get micromamba, for the oldest nvcc
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: screenshots
          path: /tmp/screenshots
