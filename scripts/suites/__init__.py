"""Other projects' test suites, run on trunnion and IREE's runtime. See docs/compatibility.md."""
