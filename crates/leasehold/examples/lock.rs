//! Holds a lock for five seconds. Start it twice to see the second one wait.
//!
//! `cargo run --example lock -- [STORE_URL]`

use std::time::Duration;

#[tokio::main]
async fn main() -> leasehold::Result<()> {
    let url = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "local".to_owned());
    let client = leasehold::Client::connect(&url).await?;

    let lock = client
        .lock("example")
        .label("five seconds of work")
        .on_wait(|waiting| eprintln!("{waiting}"));
    lock.run(async |lease| {
        println!("holding the lock with token {}", lease.token());
        tokio::time::sleep(Duration::from_secs(5)).await;
    })
    .await
}
