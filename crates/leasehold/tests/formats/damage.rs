//! Damages one stored text at a time, and makes every kind of call on the store.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use leasehold::{Client, ErrorKind, Slot};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use testkit::{Kind, Store};

use crate::{commands, fixture, send};

const CASES: usize = 120;
const TABLES: [&str; 4] = ["locks", "values", "sales", "stock"];

testkit::suite!([Sqlite, Redis]: a_call_that_meets_damage_fails_at_once_and_changes_nothing);

/// Which text is damaged, where, how much of it goes, and what comes instead.
type Damage = (Index, Index, usize, String);

fn damage() -> impl Strategy<Value = Damage> {
    let junk = r#"|[ \t]|[0-9]{1,3}|9{16,22}|-1|1e3|0x1|nan|[a-zA-Z{}":,/夜]{1,3}"#;
    (
        any::<Index>(),
        any::<Index>(),
        prop_oneof![0..3_usize, Just(1000)],
        junk,
    )
}

fn spoil(text: &mut String, (_, at, length, junk): &Damage) -> String {
    let start = if *length > text.len() {
        0
    } else {
        at.index(text.len())
    };
    text.replace_range(start..text.len().min(start + length), junk);
    text.clone()
}

/// Fills the store anew, and gives the damaged text.
fn load(store: &Store, damage: &Damage) -> String {
    store.wipe();
    let fixture = fixture(store.kind());
    if store.kind() == Kind::Redis {
        let mut commands = commands(fixture);
        let mut values: Vec<_> = commands
            .iter_mut()
            .filter(|command| command[0] != "ZADD")
            .collect();
        let command = damage.0.get_mut(&mut values);
        spoil(command.last_mut().unwrap(), damage);
        let spoiled = format!("{command:?}");
        send(store, &commands);
        return spoiled;
    }
    let mut pieces: Vec<_> = fixture.split('\'').map(String::from).collect();
    // A row's first text is its name, and with another name it would only be another row.
    let is_value = |index: &usize| index % 2 == 1 && !pieces[index - 1].contains("INSERT");
    let values: Vec<_> = (0..pieces.len()).filter(is_value).collect();
    let spoiled = spoil(&mut pieces[*damage.0.get(&values)], damage);
    store.sql(&pieces.join("'"));
    spoiled
}

/// What lasts in the store: all but receipts, and the last tokens of locks.
fn contents(store: &Store) -> Vec<String> {
    if store.kind() == Kind::Redis {
        let dump = "local all = {}
            for _, key in ipairs(redis.call('KEYS', '*')) do
              if redis.call('PTTL', key) < 0 and not key:find('backup:leasehold') then
                local read = { hash = { 'HGETALL', key }, zset = { 'ZRANGE', key, 0, -1 }, string = { 'MGET', key } }
                local words = redis.call(unpack(read[redis.call('TYPE', key).ok]))
                table.sort(words)
                all[#all + 1] = key .. ' ' .. table.concat(words, ' ')
              end
            end
            table.sort(all)
            return all";
        return store.redis("", &["EVAL", dump, "0"]);
    }
    let queries = TABLES.map(|table| {
        format!("SELECT * FROM leasehold_{table} WHERE CAST(name AS TEXT) <> 'backup';")
    });
    store
        .sql(&queries.concat())
        .iter()
        .map(|row| format!("{row:?}"))
        .collect()
}

fn calls(client: &Client) -> Vec<LocalBoxFuture<'_, leasehold::Result<()>>> {
    let sale = || client.stock("spring");
    let job = client
        .lock("backup")
        .once(Slot::named("wednesday").unwrap());
    let increment = client.update("invoice", |n: Option<u64>| n.unwrap_or(0).saturating_add(1));
    vec![
        client.locks().map_ok(drop).boxed_local(),
        client
            .lock("deploy")
            .no_wait()
            .acquire()
            .map_ok(drop)
            .boxed_local(),
        client
            .lock("billing")
            .no_wait()
            .run(async |_| ())
            .boxed_local(),
        increment
            .fenced_by("billing", (1 << 53) - 1)
            .into_future()
            .map_ok(drop)
            .boxed_local(),
        async move { client.counter("seats").take(1).await.map(drop) }.boxed_local(),
        job.run(async |_| Ok::<_, ()>(()))
            .map_ok(drop)
            .boxed_local(),
        async move { sale().status().await.map(drop) }.boxed_local(),
        async move { sale().orders().next_page().await.map(drop) }.boxed_local(),
        sale()
            .order("new")
            .buyer("ann")
            .item("tv", 1)
            .take()
            .map_ok(drop)
            .boxed_local(),
        async move { sale().restock("truck-1", [("radio", 5)]).await.map(drop) }.boxed_local(),
        async move { sale().confirm("held").await.map(drop) }.boxed_local(),
        async move { sale().cancel("sold").await }.boxed_local(),
    ]
}

async fn a_call_that_meets_damage_fails_at_once_and_changes_nothing(store: Store) {
    let builder = Client::builder(&store.url()).timeout(Duration::from_secs(20));
    let client = builder.connect().await.unwrap();
    let (mut runner, mut refusals) = (TestRunner::deterministic(), 0);
    for _ in 0..CASES {
        let spoiled = load(&store, &damage().new_tree(&mut runner).unwrap().current());
        let mut before = contents(&store);
        for (number, call) in calls(&client).into_iter().enumerate() {
            let outcome = call.await;
            client.clone().close().await;
            let after = contents(&store);
            if let Err(error) = outcome
                && error.kind() != ErrorKind::Busy
            {
                let case = format!("call {number} on {spoiled}: {error:?}");
                assert!(
                    !matches!(error.kind(), ErrorKind::Unknown | ErrorKind::Unavailable),
                    "{case}"
                );
                // A fence is raised before the value is read, and that is meant to stay.
                assert!(
                    number == 3 || before == after,
                    "{case} changed {before:#?} to {after:#?}"
                );
                refusals += usize::from(error.kind() == ErrorKind::Unsupported);
            }
            before = after;
        }
    }
    assert!(refusals > CASES / 2, "only {refusals} calls met damage");
}
