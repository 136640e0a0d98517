//! What trunnion's tests share.
