//! Reads stored JSON that names its format.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Refuses all but an object of the format `known`. `what` names it in an error message.
pub(crate) fn decode<T: DeserializeOwned>(stored: &[u8], known: u32, what: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    match serde_json::from_slice(stored) {
        Ok(Header { format }) if format > known => Err(Error::newer_format(what)),
        Ok(Header { format }) if format == known => {
            serde_json::from_slice(stored).map_err(|_| Error::damaged(what))
        }
        _ => Err(Error::damaged(what)),
    }
}
