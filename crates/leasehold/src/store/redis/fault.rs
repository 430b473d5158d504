//! What a failed request to Redis means for its caller.

use redis::{RedisError, Value};

use super::Address;
use crate::{Error, ErrorKind};

pub(super) enum Fault {
    /// MOVED, or ASK if `asking`. The request did not run.
    Redirect {
        to: Address,
        slot: u16,
        asking: bool,
    },
    /// The script is not in the server's cache. It did not run.
    NoScript,
    /// TRYAGAIN: the request's keys are split between two nodes for now. It did not run.
    Migrating(Error),
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Fault {
    /// The error, for a request that no redirect can concern.
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) | Self::Migrating(error) => error,
            Self::Redirect { to, .. } => {
                Error::unavailable(format!("Redis redirected a request to {to}"))
            }
            Self::NoScript => Error::unavailable("Redis lost a script"),
        }
    }
}

/// Turns an error reply into a fault.
pub(super) fn check(address: &Address, reply: Value) -> Result<Value, Fault> {
    let Value::ServerError(error) = reply else {
        return Ok(reply);
    };
    let (code, detail) = (error.code(), error.details().unwrap_or(""));
    let redirect = || {
        let (slot, to) = detail.split_once(' ')?;
        Some(Fault::Redirect {
            to: Address::announced(to)?,
            slot: slot.parse().ok()?,
            asking: code == "ASK",
        })
    };
    let error = || refusal(address, code, detail);
    Err(match code {
        "MOVED" | "ASK" => redirect().unwrap_or_else(|| Fault::Failed(error())),
        "NOSCRIPT" => Fault::NoScript,
        "TRYAGAIN" => Fault::Migrating(error()),
        _ => Fault::Failed(error()),
    })
}

fn refusal(address: &Address, code: &str, detail: &str) -> Error {
    // Inside a script, older servers wrap the real code in a plain ERR.
    let says = |word: &str| code == word || (code == "ERR" && detail.contains(word));
    let temporary = [
        "LOADING",
        "BUSY",
        "READONLY",
        "MASTERDOWN",
        "CLUSTERDOWN",
        "TRYAGAIN",
        "OOM",
        "MISCONF",
        "NOREPLICAS",
    ];
    let denied = [
        "NOPERM",
        "NOAUTH",
        "WRONGPASS",
        "DENIED",
        "ACL failure",
        "user executing the script",
    ];
    let kind = if code == "UNBLOCKED" || says("non local key") {
        // A WAIT that a failover ended, or a script that a slot's migration stopped. What came
        // before did run.
        ErrorKind::Unknown
    } else if temporary
        .into_iter()
        .chain(["max number of clients"])
        .any(says)
    {
        ErrorKind::Unavailable
    } else if denied.into_iter().any(says) {
        ErrorKind::Denied
    } else if says("WRONGTYPE") || says("CROSSSLOT") {
        ErrorKind::InvalidInput
    } else {
        ErrorKind::Unsupported
    };
    // "Unknown command" replies quote the arguments, which may be a password.
    let detail = detail.split(", with args").next().unwrap_or(detail);
    let hint = if code == "WRONGTYPE" {
        " (the name is in use for something else, which may be a lock)"
    } else {
        ""
    };
    Error::new(
        kind,
        format!("Redis at {address} said: {code} {detail}{hint}"),
    )
}

/// A connection that broke under a request, which may have run.
pub(super) fn broken(address: &Address, error: &RedisError) -> Error {
    Error::new(
        ErrorKind::Unknown,
        format!("the connection to Redis at {address} broke: {error}"),
    )
}

pub(super) fn silent(address: &Address) -> Error {
    Error::new(
        ErrorKind::Unknown,
        format!("Redis at {address} does not answer"),
    )
}

pub(super) fn at_connect(address: &Address, error: &RedisError) -> Error {
    if error.kind() == redis::ErrorKind::AuthenticationFailed || error.code() == Some("WRONGPASS") {
        return Error::new(
            ErrorKind::Denied,
            format!("Redis at {address} refused the user name or password"),
        );
    }
    match (error.code(), error.detail()) {
        (_, Some(detail))
            if detail.contains("DB index") || detail.contains("SELECT is not allowed") =>
        {
            Error::invalid(format!("Redis at {address} has no such database: {detail}"))
        }
        (Some(code), detail) => refusal(address, code, detail.unwrap_or("")),
        _ => refused_tls(address, error).unwrap_or_else(|| {
            Error::unavailable(format!("cannot reach Redis at {address}: {error}"))
        }),
    }
}

/// The `redis` crate keeps only the text of a TLS failure.
fn refused_tls(address: &Address, error: &RedisError) -> Option<Error> {
    let text = error.to_string();
    (text.contains("invalid peer certificate") || text.contains("received fatal alert")).then(
        || {
            Error::new(
                ErrorKind::Denied,
                format!("TLS with Redis at {address} was refused: {text}"),
            )
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tls_alert_is_a_refusal_only_before_any_request() {
        let address = Address::announced("cache:6379").unwrap();
        let alert = std::io::Error::other("received fatal alert: BadRecordMac").into();
        assert_eq!(at_connect(&address, &alert).kind(), ErrorKind::Denied);
        assert_eq!(broken(&address, &alert).kind(), ErrorKind::Unknown);
    }
}
