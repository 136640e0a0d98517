"""Property tests of the generated kernels. `docs/testing.md` describes them."""
