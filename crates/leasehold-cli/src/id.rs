//! Ids as people type and paste them.

use clap::builder::{StringValueParser, TypedValueParser};

/// Reads the id of something that happens once, which padding must not turn into a second id.
pub fn trimmed() -> impl TypedValueParser<Value = String> {
    StringValueParser::new().map(|text| text.trim().to_owned())
}
