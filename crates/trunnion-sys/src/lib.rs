//! GPU vendors' C interfaces, loaded at run time, for trunnion.
