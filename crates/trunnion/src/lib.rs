//! A GPU runtime that runs models compiled by IREE, and replays work at the hardware's floor.
