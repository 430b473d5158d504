//! Locks, optimistic updates and stock counts on the Redis or SQL database that you already run.
//!
//! Everything starts from a [`Client`], which a store URL selects.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), leasehold::Error> {
//! # let dir = tempfile::tempdir().unwrap();
//! # let url = &format!("sqlite://{}/doc.db", dir.path().display());
//! let client = leasehold::Client::connect(url).await?; // "local", "redis://cache:6379", ..
//!
//! let answer = client.lock("nightly-report").run(async |lease| {
//!     println!("holding the lock with token {}", lease.token());
//!     42
//! }).await?;
//! # assert_eq!(answer, 42);
//! # Ok(()) }
//! ```
//!
//! The library needs a tokio runtime. Each store is a cargo feature: `redis`, `sqlite`,
//! `postgres` and `mysql`, all on by default. The `metrics` feature reports through the
//! `metrics` crate.

#![warn(missing_docs)]
// A build with fewer stores leaves the parts that only the others use.
#![cfg_attr(
    not(all(
        feature = "redis",
        feature = "sqlite",
        feature = "postgres",
        feature = "mysql"
    )),
    allow(dead_code, unused_imports, unused_variables, unreachable_code)
)]

#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod check;
mod client;
mod clock;
mod error;
mod format;
mod id;
mod lanes;
mod lock;
mod meter;
mod name;
mod once;
#[cfg(feature = "sql")]
pub mod sql;
mod stock;
mod store;
mod sync;
mod tries;
mod update;

pub use check::{Checkup, Finding, Health, Topic};
pub use client::{Client, ClientBuilder};
pub use error::{Error, ErrorKind, Result};
pub use lock::{Lease, Lock, LockStatus, Mode, Ticket, Waiting};
pub use once::{OnceJob, OnceOutcome, Run, RunState, Slot, Started};
pub use stock::{
    Counter, Level, NewOrder, NewSale, Order, OrderOutcome, OrderState, Orders, Stock, StockStatus,
    TakeOutcome,
};
pub use update::{
    Change, Command, Committed, Decision, Json, Reply, Transaction, Update, Value, Watch,
};
