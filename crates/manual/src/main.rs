//! The README's example, as it stands there.

include!(concat!(env!("OUT_DIR"), "/readme.rs"));
