# Builds the library and the command on macOS, and runs the tests there, on Metal where the runner has a GPU.
name: macOS
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: tools/test_on_mac.sh
