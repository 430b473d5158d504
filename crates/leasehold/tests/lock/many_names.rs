//! Locks on many names at once, whose steps share requests.

use futures_util::future::join_all;
use leasehold::Result;

use crate::common::*;

crate::with_a_queue!(
    of_two_clients_one_gets_each_name_and_all_are_listed,
    a_lock_that_was_taken_among_others_is_handed_over_and_renewed,
    thousands_of_locks_are_renewed_and_freed,
);
testkit::suite!([Redis, Sentinel, Postgres, Mysql, PgBouncer]:
    lost_replies_to_shared_requests_change_no_answer,
    a_lost_reply_does_not_hide_which_tickets_were_lost,
);
testkit::suite!([Sqlite, Postgres, Mysql]: a_row_whose_token_is_ahead_of_the_clock_gives_a_greater_one);
testkit::suite!([Postgres, Mysql]: a_free_lock_takes_two_round_trips);

/// The longest lease that a batch on Redis releases.
const LEASE: std::time::Duration = std::time::Duration::from_secs(60);

async fn take(client: &Client, count: usize) -> Vec<Result<Lease>> {
    let lock = |number| client.lock(format!("order:{number}")).lease(LEASE);
    join_all((0..count).map(|number| lock(number).no_wait().acquire())).await
}

async fn take_all(client: &Client, count: usize) -> Vec<Lease> {
    take(client, count)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

async fn release_all(leases: Vec<Lease>) {
    for released in join_all(leases.into_iter().map(Lease::release)).await {
        released.unwrap();
    }
}

/// A client that has learned what its store can do.
async fn warm(url: String) -> Client {
    let client = connect(url).await;
    assert!(is_free(&client, "order:warm").await);
    client
}

async fn of_two_clients_one_gets_each_name_and_all_are_listed(store: Store) {
    let clients = [warm(store.url()).await, warm(store.url()).await];
    let mut tokens = [0; 150];
    for _ in 0..5 {
        let (first, second) = tokio::join!(take(&clients[0], 150), take(&clients[1], 150));
        let mut leases = Vec::new();
        for (pair, token) in first.into_iter().zip(second).zip(&mut tokens) {
            let ((Ok(lease), refusal) | (refusal, Ok(lease))) = pair else {
                panic!("nobody got it: {pair:?}");
            };
            assert_fails(refusal, ErrorKind::Busy, "held by");
            assert!(std::mem::replace(token, lease.token()) < lease.token());
            leases.push(lease);
        }
        assert_eq!(clients[0].locks().await.unwrap().len(), 150);
        assert_eq!(
            clients[1]
                .locks_with_prefix("order:14")
                .await
                .unwrap()
                .len(),
            11
        );
        release_all(leases).await;
        assert_eq!(clients[1].locks().await.unwrap(), []);
    }
}

async fn a_lock_that_was_taken_among_others_is_handed_over_and_renewed(store: Store) {
    let (client, rival) = (warm(store.url()).await, connect(store.url()).await);
    let leases = take_all(&client, 20).await;
    let holder = &rival.status("order:7").await.unwrap().holders[0];
    assert_eq!(
        (holder.token, holder.pid),
        (Some(leases[7].token()), std::process::id())
    );
    assert!((ms(1)..=LEASE).contains(&holder.expires_in));
    leases[8].extend(LONG).await.unwrap();
    let (token, next) = (
        leases[7].token(),
        queue_up(rival.lock("order:7").lease(LONG)).await,
    );
    release_all(leases).await;
    assert!(granted(next).await.token() > token);
}

async fn thousands_of_locks_are_renewed_and_freed(store: Store) {
    let client = warm(store.url()).await;
    let leases = take_all(&client, 2000).await;
    for extended in join_all(leases.iter().map(|lease| lease.extend(LONG))).await {
        extended.unwrap();
    }
    drop(leases);
    client.clone().close().await;
    take_all(&client, 2000).await;
}

/// Bytes of the requests that grant and release several locks.
fn shared_requests(store: &Store) -> [&'static str; 2] {
    match store.kind().is_redis() {
        true => [":batch:"; 2],
        false => ["INTO leasehold_locks", "INTO leasehold_receipts"],
    }
}

/// Steps share a request only if they are ready at the same time, which a busy machine can prevent.
/// So the scenario is repeated, each time over a new link, until its trap has struck.
async fn until_sprung(store: &Store, scenario: impl AsyncFn(&testkit::Link) -> testkit::Trap) {
    for _ in 0..10 {
        if scenario(&store.link()).await.sprung() {
            return;
        }
    }
    panic!("no request was shared");
}

async fn lost_replies_to_shared_requests_change_no_answer(store: Store) {
    let [grant, release] = shared_requests(&store);
    until_sprung(&store, async |link| {
        let client = warm(link.url()).await;
        let trap = link.drop_reply_to(grant);
        let leases = take_all(&client, 20).await;
        link.disarm();
        release_all(leases).await;
        trap
    })
    .await;
    until_sprung(&store, async |link| {
        let leases = take_all(&warm(link.url()).await, 20).await;
        let trap = link.drop_reply_to(release);
        release_all(leases).await;
        trap
    })
    .await;
    take_all(&connect(store.url()).await, 20).await;
}

async fn a_lost_reply_does_not_hide_which_tickets_were_lost(store: Store) {
    let rival = connect(store.url()).await;
    until_sprung(&store, async |link| {
        let leases = take_all(&warm(link.url()).await, 20).await;
        for lease in leases.iter().step_by(3) {
            rival.evict_now(lease.name(), lease.token()).await.unwrap();
        }
        let trap = link.drop_reply_to(shared_requests(&store)[1]);
        let releases = join_all(leases.into_iter().map(Lease::release)).await;
        for (number, released) in (0..).zip(releases) {
            match number % 3 {
                0 => assert_fails(released, ErrorKind::LeaseLost, "no longer has its ticket"),
                _ => released.unwrap(),
            }
        }
        trap
    })
    .await;
}

async fn a_row_whose_token_is_ahead_of_the_clock_gives_a_greater_one(store: Store) {
    let client = warm(store.url()).await;
    release_all(take_all(&client, 1).await).await;
    let state = r#"'{"format":1,"token":4000000000000000,"holders":[],"waiters":[]}'"#;
    store.sql(&match store.kind() {
        Kind::Sqlite => format!("UPDATE leasehold_locks SET state = CAST({state} AS BLOB)"),
        _ => format!("UPDATE leasehold_locks SET state = {state}"),
    });
    assert_eq!(take_all(&client, 1).await[0].token(), 4_000_000_000_000_001);
}

async fn a_free_lock_takes_two_round_trips(store: Store) {
    let link = store.link();
    let client = warm(link.url()).await;
    // A sweep, or a second connection, may come in between.
    let mut fewest = u64::MAX;
    for number in 0..20 {
        let before = link.round_trips();
        assert!(is_free(&client, &number.to_string()).await);
        fewest = fewest.min(link.round_trips() - before);
    }
    assert_eq!(fewest, 2);
}

#[tokio::test]
async fn tokens_grow_on_redis_when_the_clock_steps_back_after_a_batch() {
    const AHEAD: u64 = 4_000_000_000_000_000;
    let store = Store::start(Kind::Redis);
    let client = warm(store.url()).await;
    release_all(take_all(&client, 20).await).await;
    store.redis::<()>(
        "",
        &[
            "HSET",
            "order:3:leasehold{order:3}",
            "token",
            &AHEAD.to_string(),
        ],
    );
    let leases = take_all(&client, 20).await;
    assert_eq!(leases[3].token(), AHEAD + 1);
    // Every version of the client looks for the last token here.
    let stored: u64 = store.redis("", &["HGET", "order:9:leasehold{order:9}", "token"]);
    assert_eq!(stored, leases[9].token());
    release_all(leases).await;
    for key in store.keys() {
        assert!(store.redis::<i64>("", &["PTTL", &key]) > 0, "{key}");
    }
}

#[tokio::test]
async fn keys_of_other_programs_in_a_batch_are_left_alone() {
    let store = Store::start(Kind::Redis);
    store.redis::<()>("", &["SET", "order:5", "theirs", "PX", "3600000"]);
    store.redis::<()>("", &["RPUSH", "order:6", "data"]);
    let mut taken = take(&warm(store.url()).await, 20).await;
    assert_fails(taken.remove(6), ErrorKind::InvalidInput, "holds data");
    assert_fails(taken.remove(5), ErrorKind::Busy, "another program");
    assert!(taken.iter().all(Result::is_ok));
    assert_eq!(store.redis::<String>("", &["GET", "order:5"]), "theirs");
}

#[tokio::test]
async fn a_name_that_the_user_may_not_lock_fails_alone() {
    let store = Store::start(Kind::Redis);
    store.redis::<()>(
        "",
        &[
            "ACL",
            "SETUSER",
            "app",
            "on",
            ">pw",
            "~order:[0-8w]*",
            "+@all",
        ],
    );
    let mut taken = take(&warm(store.url_as("app", "pw")).await, 20).await;
    assert_fails(taken.remove(9), ErrorKind::Denied, "order:9");
    assert!(taken.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_sqlite_file_in_utf_16_holds_locks() {
    let store = Store::start(Kind::Sqlite);
    store.sql("PRAGMA encoding = 'UTF-16le'; CREATE TABLE theirs (n)");
    release_all(take_all(&warm(store.url()).await, 5).await).await;
    take_all(&warm(store.url()).await, 5).await;
}

#[tokio::test]
async fn a_full_redis_takes_the_releases_of_a_batch() {
    let store = Store::start(Kind::Redis);
    let client = warm(store.url()).await;
    let leases = take_all(&client, 20).await;
    store.redis::<()>("", &["CONFIG", "SET", "maxmemory", "1"]);
    release_all(leases).await;
    assert_eq!(client.locks().await.unwrap(), []);
}

#[tokio::test]
async fn a_proxy_that_may_shard_gets_no_request_about_several_names() {
    let store = Store::redis_with(&["--rename-command", "HELLO", "HIDDEN"]);
    let link = store.link();
    let trap = link.drop_reply_to(":batch:");
    release_all(take_all(&warm(link.url()).await, 20).await).await;
    assert!(!trap.sprung());
}
