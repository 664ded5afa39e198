name: perf
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          # The checkout is the merge commit, whose first parent is the target branch.
          fetch-depth: 2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      # The test dependencies include pytest-perfidious.
      - run: pip install --editable '.[test]'
      - run: pytest --perf-against=HEAD^
