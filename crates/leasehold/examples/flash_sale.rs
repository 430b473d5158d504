//! A flash sale of 100 televisions, one for each buyer. Run as many instances as you like.
//!
//! ```sh
//! LEASEHOLD_STORE=redis://localhost PORT=3000 cargo run --example flash_sale
//! curl -X POST 'localhost:3000/orders/o-1' --json '{"buyer": "ann"}'
//! curl -X POST 'localhost:3000/orders/o-1/pay'      # or /cancel
//! curl localhost:3000/stock
//! ```
//!
//! The shopper's browser makes up the order's id, so it can send any request again, to any
//! instance. A real shop would take the buyer from a login, and charge before it confirms.

use std::env;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use leasehold::{Client, ErrorKind, OrderOutcome, OrderState, Stock, StockStatus};

const SKU: &str = "tv";
const TIME_TO_PAY: Duration = Duration::from_secs(15 * 60);

#[tokio::main]
pub async fn main() -> anyhow::Result<()> {
    let store = env::var("LEASEHOLD_STORE").unwrap_or("local".into());
    let port: u16 = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;

    let sale = Client::connect(&store).await?.stock("flash-sale");
    // Only the first instance ever to start creates the sale.
    sale.create([(SKU, 100)]).per_buyer(1).await?;

    let routes = Router::new()
        .route("/orders/{id}", post(order))
        .route("/orders/{id}/pay", post(pay))
        .route("/orders/{id}/cancel", post(cancel))
        .route("/stock", get(stock));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes.with_state(sale)).await?)
}

type Reply = Result<(StatusCode, &'static str), Failure>;

#[derive(serde::Deserialize)]
struct Form {
    buyer: String,
}

async fn order(State(sale): State<Stock>, Path(id): Path<String>, Json(form): Json<Form>) -> Reply {
    let order = sale.order(id).buyer(form.buyer).item(SKU, 1);
    Ok(match order.hold(TIME_TO_PAY).await? {
        OrderOutcome::Held { .. } => (StatusCode::OK, "held"),
        OrderOutcome::Sold => (StatusCode::OK, "sold"),
        OrderOutcome::SoldOut { .. } => (StatusCode::CONFLICT, "sold out"),
        OrderOutcome::LimitReached { .. } => (StatusCode::CONFLICT, "one for each buyer"),
        _ => (StatusCode::GONE, "expired or cancelled"),
    })
}

async fn pay(State(sale): State<Stock>, Path(id): Path<String>) -> Reply {
    Ok(match sale.confirm(&id).await? {
        OrderState::Sold => (StatusCode::OK, "sold"),
        _ => (StatusCode::GONE, "expired or cancelled"),
    })
}

async fn cancel(State(sale): State<Stock>, Path(id): Path<String>) -> Reply {
    sale.cancel(&id).await?;
    Ok((StatusCode::OK, "cancelled"))
}

async fn stock(State(sale): State<Stock>) -> Result<Json<StockStatus>, Failure> {
    Ok(Json(sale.status().await?))
}

struct Failure(leasehold::Error);

impl From<leasehold::Error> for Failure {
    fn from(error: leasehold::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self.0.kind() {
            ErrorKind::InvalidInput => (StatusCode::BAD_REQUEST, self.0.to_string()),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, self.0.to_string()),
            _ => {
                eprintln!("{}", self.0);
                let advice = "send the same request again".to_owned();
                (StatusCode::SERVICE_UNAVAILABLE, advice)
            }
        }
        .into_response()
    }
}
