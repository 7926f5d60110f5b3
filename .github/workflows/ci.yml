name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { check: full, python: "3.11" }
          - { check: full, python: "3.13" }
          - { check: docs, python: "3.13" }
          - { check: newest, python: "3.x" }
          - { check: lowest, python: "3.x" }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones the checkout, which fails if it is shallow
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          check-latest: ${{ matrix.check == 'newest' }}
      - if: matrix.check == 'lowest'
        id: lowest
        run: echo "python=$(python .ci/lowest.py python)" >>"$GITHUB_OUTPUT"
      - if: matrix.check == 'lowest'
        uses: actions/setup-python@v5
        with:
          python-version: ${{ steps.lowest.outputs.python }}
      - run: .ci/run
        env:
          CHECKS: ${{ matrix.check }}
          JAX_REPOSITORY: https://github.com/jax-ml/jax
          NEWEST_PYTHON: python3
