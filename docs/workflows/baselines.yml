name: perf
on: [pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  gate:
    # Baselines belong to one build of Python and one C library, so both are pinned.
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13.7"
      # The test dependencies include pytest-perfidious.
      - run: pip install --editable '.[test]'
      - run: pytest --perf --perf-engine=emulated --perf-json=report.json --perf-html=report.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: perf-report
          path: report.*
