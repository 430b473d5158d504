//! What the lock tests share.

use std::fmt::Debug;
use std::time::Duration;

pub use leasehold::{Client, ErrorKind, Lease, Lock, Mode};
pub use testkit::{Kind, Store, eventually};
use tokio::task::JoinHandle;

/// Short enough to wait out, and long enough to renew on a busy machine.
pub const SHORT: Duration = Duration::from_millis(1500);
/// Longer than any test, so whatever happens under it was not brought by a timer.
pub const LONG: Duration = Duration::from_secs(3600);

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub async fn connect(url: String) -> Client {
    Client::builder(&url)
        .timeout(Duration::from_secs(20))
        .connect()
        .await
        .unwrap()
}

pub async fn hold(client: &Client, name: &str) -> Lease {
    client.lock(name).acquire().await.unwrap()
}

pub async fn is_free(client: &Client, name: &str) -> bool {
    match client.lock(name).no_wait().run(async |_| ()).await {
        Err(error) if error.kind() == ErrorKind::Busy => false,
        result => result.map(|()| true).unwrap(),
    }
}

/// Starts a request, and returns once the store has made it wait.
pub async fn queue_up(lock: Lock) -> JoinHandle<leasehold::Result<Lease>> {
    let (waits, mut waiting) = tokio::sync::watch::channel(false);
    let request = tokio::spawn(
        lock.on_wait(move |_| _ = waits.send_replace(true))
            .acquire(),
    );
    if waiting.wait_for(|waiting| *waiting).await.is_err() {
        panic!("the request did not wait: {:?}", request.await);
    }
    request
}

pub async fn granted(request: JoinHandle<leasehold::Result<Lease>>) -> Lease {
    request.await.unwrap().unwrap()
}

pub async fn wait_for_waiters(client: &Client, name: &str, count: usize) {
    eventually("the queue has its length", async || {
        client.status(name).await.unwrap().waiters.len() == count
    })
    .await;
}

/// Waits until `count` stored waiters have said how they can be reached.
pub async fn wait_for_channels(store: &Store, name: &str, count: usize) {
    eventually("the waiters can be reached", async || {
        channels(store, name).len() == count
    })
    .await;
}

/// The channels in the stored tickets of exclusive waiters.
pub fn channels(store: &Store, name: &str) -> Vec<String> {
    let stored = match store.kind() {
        kind if kind.is_redis() => store
            .redis::<Vec<String>>(name, &["HVALS", &format!("{name}:leasehold{{{name}}}")])
            .concat(),
        Kind::Postgres => cell(
            store,
            "SELECT convert_from(state, 'UTF8') FROM leasehold_locks",
        ),
        _ => cell(store, "SELECT CAST(state AS CHAR) FROM leasehold_locks"),
    };
    let channel = |words: &[&str]| match words {
        ["0", _beat, "0", "x", channel] if !channel.is_empty() => Some(channel.to_string()),
        _ => None,
    };
    stored
        .split(' ')
        .collect::<Vec<_>>()
        .windows(5)
        .filter_map(channel)
        .collect()
}

fn cell(store: &Store, query: &str) -> String {
    store.sql(query).concat().into_iter().flatten().collect()
}

/// Checks the kind of a failure, and that its message holds `words`.
#[track_caller]
pub fn assert_fails<T: Debug>(result: leasehold::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected {kind:?} with {words:?}, got {error:?}"
    );
}

/// Bytes that are in the request which writes a lock's next step, and in none before it.
pub fn write_of(store: &Store, step: &'static str) -> &'static str {
    if store.kind().is_redis() {
        step
    } else {
        "UPDATE leasehold_locks"
    }
}
