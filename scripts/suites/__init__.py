"""Other projects' test suites, run on trunnion and on its peer. See docs/compatibility.md."""
