//! A hundred buyers race for seats. Start it several times at once: no seat is sold twice.
//!
//! `cargo run --example update -- [STORE_URL]`

const SEATS: u32 = 250;

struct SoldOut;

#[tokio::main]
async fn main() -> leasehold::Result<()> {
    let url = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "local".to_owned());
    let client = leasehold::Client::connect(&url).await?;

    let take_seat = |left: Option<u32>| left.unwrap_or(SEATS).checked_sub(1).ok_or(SoldOut);
    let buyers = (0..100).map(|_| client.update("example:seats", take_seat).into_future());
    let answers = futures_util::future::try_join_all(buyers).await?;

    let sold = answers.iter().flatten().count();
    let left: u32 = client.get("example:seats").await?.unwrap_or(SEATS);
    println!("sold {sold} seats; {left} are left");
    Ok(())
}
