//! What is particular to a quorum of independent nodes.

use crate::common::*;

pub fn has_key(node: &testkit::Server, key: &str) -> bool {
    node.cmd(&["EXISTS", key])
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_minority_may_freeze_but_a_majority_may_not() {
    let store = Store::redlock(5, ms(3000));
    let client = connect(store.url()).await;
    let nodes = store.nodes();
    nodes[..2].iter().for_each(|node| node.freeze());
    let lease = hold(&connect(store.url()).await, "job").await;
    lease.renewed().await;
    assert!(!is_free(&client, "job").await);
    lease.release().await.unwrap();

    nodes[2].freeze();
    let error = client
        .lock("other")
        .wait(SHORT)
        .acquire()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    for node in &nodes[..3] {
        assert!(
            error
                .to_string()
                .contains(&format!("{} does not answer", node.port())),
            "{error}"
        );
    }
    assert!(nodes[3..].iter().all(|node| !has_key(node, "other")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tokens_grow_across_majorities_whose_clocks_differ() {
    let store = Store::start(Kind::Redlock);
    let link = store.link();
    let client = connect(link.url()).await;
    // The first node has granted by a clock that is an hour ahead.
    let ahead = client
        .lock("job")
        .run(async |lease| lease.token())
        .await
        .unwrap()
        + 3_600_000_000;
    eventually("all have released", async || {
        store.nodes().iter().all(|node| !has_key(node, "job"))
    })
    .await;
    store.nodes()[0].cmd::<()>(&["HSET", "job:leasehold{job}", "token", &ahead.to_string()]);

    let mut tokens = vec![ahead];
    for left_out in [2, 0, 1] {
        link.restore();
        link.node(store.nodes()[left_out].port()).cut();
        tokens.push(
            client
                .lock("job")
                .run(async |lease| lease.token())
                .await
                .unwrap(),
        );
    }
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn restarted_nodes_have_no_vote_until_the_lease_they_forgot_is_over() {
    let store = Store::start(Kind::Redlock);
    let client = connect(store.url()).await;
    let forgotten = client
        .lock("job")
        .fixed_lease(ms(3000))
        .acquire()
        .await
        .unwrap();
    store.nodes()[..2]
        .iter()
        .for_each(|node| node.restart_empty());
    assert_fails(
        client.lock("job").wait(ms(1000)).acquire().await,
        ErrorKind::Unavailable,
        "no vote until it has been up for max_lease",
    );
    let next = hold(&client, "job").await;
    assert!(forgotten.check().is_err() && next.token() > forgotten.token());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_release_that_first_reached_one_node_alone_finds_no_loss() {
    let store = Store::start(Kind::Redlock);
    let (link, nodes) = (store.link(), store.nodes());
    let client = connect(link.url()).await;
    nodes[1].cmd::<()>(&["SET", "job", "theirs", "EX", "1000"]);
    let lease = client.lock("job").lease(ms(3000)).acquire().await.unwrap();

    // Two nodes refuse at once, while the third has yet to answer.
    link.node(nodes[2].port()).delay(ms(100));
    (nodes[..2].iter()).for_each(|node| link.node(node.port()).cut());
    eventually("the client knows of the cut", async || {
        let read = client.status("job");
        tokio::time::timeout(ms(50), read).await.is_err()
    })
    .await;
    let heal = async {
        eventually("the third has released", async || {
            !has_key(&nodes[2], "job")
        })
        .await;
        // The two nodes that have no ticket answer first.
        link.delay(ms(0));
        link.node(nodes[0].port()).delay(ms(100));
        link.restore();
    };
    tokio::join!(lease.release(), heal).0.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failed_attempts_token_that_arrives_late_leaves_the_next_one_alone() {
    let store = Store::start(Kind::Redlock);
    let (link, nodes) = (store.link(), store.nodes());
    link.node(nodes[2].port()).cut();
    let client = connect(link.url()).await;
    client.lock("warm").run(async |_| ()).await.unwrap();
    let late = link.node(nodes[0].port()).hold_request("adopt");
    let lease = hold(&client, "job").await;
    late.deliver();
    lease.extend(ms(2000)).await.unwrap();
    lease.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_partial_grant_is_undone() {
    let store = Store::start(Kind::Redlock);
    let client = connect(store.url()).await;
    store.nodes()[..2]
        .iter()
        .for_each(|node| node.cmd(&["SET", "job", "theirs", "EX", "1000"]));
    assert!(!is_free(&client, "job").await);
    let free = &store.nodes()[2];
    eventually("the third node has granted", async || {
        has_key(free, "job:leasehold{job}")
    })
    .await;
    eventually("its grant is withdrawn", async || !has_key(free, "job")).await;
    assert!(free.cmd::<i64>(&["PTTL", "job:leasehold{job}"]) <= 60_000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_rivals_that_do_not_wait_exactly_one_wins() {
    let store = Store::start(Kind::Redlock);
    let clients = futures_util::future::join_all((0..6).map(|_| connect(store.url()))).await;
    for round in 0..20 {
        let tries = clients
            .iter()
            .map(|client| tokio::spawn(client.lock(round.to_string()).no_wait().acquire()));
        let results: Vec<_> = futures_util::future::try_join_all(tries).await.unwrap();
        assert_eq!(
            results.iter().filter(|result| result.is_ok()).count(),
            1,
            "{results:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_redlock_cannot_do_is_refused() {
    let store = Store::start(Kind::Redlock);
    let client = connect(store.url()).await;
    assert_fails(
        client.lock("job").shared().acquire().await,
        ErrorKind::Unsupported,
        "exclusive locks only",
    );
    assert_fails(
        client.lock("job").lease(LONG).acquire().await,
        ErrorKind::InvalidInput,
        "max_lease of 3s",
    );

    let [a, b] = [0, 1].map(|index| store.nodes()[index].port());
    let alias = testkit::Link::to(a);
    for twin in [a, alias.port()] {
        let url =
            format!("redis+redlock://127.0.0.1:{a},127.0.0.1:{b},127.0.0.1:{twin}?max_lease=3");
        store.nodes()[1].freeze();
        assert_fails(
            Client::connect(&url).await,
            ErrorKind::InvalidInput,
            "listed twice",
        );
    }
}

#[tokio::test]
async fn a_wait_leaves_no_backlog_for_a_frozen_node() {
    let store = Store::start(Kind::Redlock);
    let client = connect(store.url()).await;
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    store.nodes()[0].freeze();
    let holder = hold(&client, "job").await;
    let waited = client.lock("job").wait(ms(6000)).acquire().await;
    assert_fails(waited, ErrorKind::Busy, "held by");
    drop((holder, client));
    eventually("the background requests end", async || tasks() == 0).await;
}
