"""Other projects' test suites, run on trunnion and IREE's runtime. See docs/compatibility.md."""

import os

# The suites run a batch on each core, where numpy's own threads would only compete with them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
