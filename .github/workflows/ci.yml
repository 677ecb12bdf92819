name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm # Ubuntu's Chromium is a snap, which cannot open the tests' temporary files
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  lower-bounds:
    runs-on: ubuntu-latest
    container: python:3.12-bookworm
    timeout-minutes: 30
    env:
      OMP_NUM_THREADS: 1
    steps:
      - uses: actions/checkout@v4
      - run: pip install uv
      - run: uv pip install --system --no-cache --resolution lowest-direct --editable ".[dev]"
      - run: pytest -n 2
