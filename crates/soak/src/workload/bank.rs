//! Transfers between accounts: a transaction on a key for each in Redis, and an update of one
//! value in SQL. Each transfer also steps a version, which shows whether it applied once.

use leasehold::{Client, Command, Json, Transaction};
use serde::{Deserialize, Serialize};

use super::Worker;
use super::plain::parse;
use crate::history::{Answer, Miss, Note, Op, Open, Version};

pub const ACCOUNTS: usize = 4;
/// The balance of an account that was never written.
pub const OPENING_BALANCE: i64 = 100;

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub from: usize,
    pub to: usize,
    amount: i64,
}

impl Transfer {
    pub fn draw(worker: &mut Worker) -> Self {
        let from = worker.rng.usize(..ACCOUNTS);
        let to = (from + worker.rng.usize(1..ACCOUNTS)) % ACCOUNTS;
        Self {
            from,
            to,
            amount: worker.rng.i64(1..50),
        }
    }

    /// The new balances. It moves no more than is there.
    pub fn apply(self, from: Option<i64>, to: Option<i64>) -> (i64, i64) {
        let [from, to] = [from, to].map(|balance| balance.unwrap_or(OPENING_BALANCE));
        let amount = self.amount.min(from);
        (from - amount, to + amount)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Books {
    version: Version,
    balances: [Option<i64>; ACCOUNTS],
}

pub(super) fn account(key: &str, number: usize) -> String {
    format!("{key}:{number}")
}

pub(super) async fn step(worker: &mut Worker<'_>) {
    if worker.one_in(5) {
        return audit(worker).await;
    }
    let (context, key, transfer) = (
        worker.context,
        worker.workload.key(),
        Transfer::draw(worker),
    );
    worker
        .call(Op::Increment { token: 0 }, async |call| {
            if context.kind().is_redis() {
                by_transaction(&context.client, &key, transfer, call).await?;
            } else {
                by_update(&context.client, &key, transfer, call).await?;
            }
            Ok(Answer::Done)
        })
        .await;
}

async fn get<T: leasehold::Value>(tx: &mut Transaction, key: &str) -> leasehold::Result<Option<T>> {
    tx.read(Command::new("GET").key(key)).await?.value()
}

async fn by_transaction(
    client: &Client,
    key: &str,
    transfer: Transfer,
    call: &Open,
) -> Result<(), Miss> {
    let (from, to) = (account(key, transfer.from), account(key, transfer.to));
    let body = async |tx: &mut Transaction| {
        let (from_left, to_left) = transfer.apply(get(tx, &from).await?, get(tx, &to).await?);
        let seen = parse(get(tx, key).await?)?;
        call.note(Note::Saw(seen));
        tx.queue(Command::new("SET").key(&from).arg(from_left));
        tx.queue(Command::new("SET").key(&to).arg(to_left));
        tx.queue(
            Command::new("SET")
                .key(key)
                .arg(serde_json::to_string(&seen.next(call.id))?),
        );
        Ok::<_, Miss>(())
    };
    client.watch([&from, &to]).run(body).await.map(drop)
}

async fn by_update(
    client: &Client,
    key: &str,
    transfer: Transfer,
    call: &Open,
) -> Result<(), Miss> {
    let change = |stored: Option<Json<Books>>| async move {
        let Books {
            version,
            mut balances,
        } = stored.unwrap_or_default().0;
        call.note(Note::Saw(version));
        let (from, to) = transfer.apply(balances[transfer.from], balances[transfer.to]);
        (balances[transfer.from], balances[transfer.to]) = (Some(from), Some(to));
        Json(Books {
            version: version.next(call.id),
            balances,
        })
    };
    client.update_async(key, change).await?;
    Ok(())
}

async fn read_books(worker: &Worker<'_>) -> Result<Books, Miss> {
    let (client, key) = (&worker.context.client, worker.workload.key());
    if !worker.context.kind().is_redis() {
        return Ok(client.get::<Json<Books>>(&key).await?.unwrap_or_default().0);
    }
    let body = async |tx: &mut Transaction| {
        let mut books = Books {
            version: parse(get(tx, &key).await?)?,
            ..Books::default()
        };
        for (number, balance) in books.balances.iter_mut().enumerate() {
            *balance = get(tx, &account(&key, number)).await?;
        }
        Ok::<_, Miss>(books)
    };
    Ok(client.watch([&key]).run(body).await?.value)
}

async fn audit(worker: &Worker<'_>) {
    let call = worker.begin(Op::Balances);
    let balances = |books: Books| {
        books
            .balances
            .map(|balance| balance.unwrap_or(OPENING_BALANCE))
    };
    call.end(
        read_books(worker)
            .await
            .map(|books| Answer::Balances(balances(books).into())),
    );
}

pub(super) async fn conclude(worker: &Worker<'_>) {
    audit(worker).await;
    let call = worker.begin(Op::Read);
    call.end(
        read_books(worker)
            .await
            .map(|books| Answer::Version(books.version)),
    );
}
