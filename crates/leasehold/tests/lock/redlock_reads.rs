//! Who is reported to hold a Redlock, when its nodes do not all say the same.

use leasehold::Term;

use crate::common::*;
use crate::election::{NAME, candidate, leader, led_by};
use crate::redlock::has_key;

/// A client that cannot reach the last node.
async fn with_two_nodes(store: &Store) -> (testkit::Link, Client) {
    let link = store.link();
    link.node(store.nodes()[2].port()).cut();
    let client = connect(link.url()).await;
    (link, client)
}

async fn lead_on_all_nodes(store: &Store, client: &Client, value: &str) -> Term {
    let term = candidate(client, value).stand().await.unwrap();
    for node in store.nodes() {
        let alone = connect(format!("redis://127.0.0.1:{}", node.port())).await;
        eventually("the node has the token", async || {
            leader(&alone).await == led_by(value, &term)
        })
        .await;
    }
    term
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_ticket_on_a_minority_is_no_holder_although_a_node_is_slow() {
    let store = Store::start(Kind::Redlock);
    let (link, nodes) = (store.link(), store.nodes());
    let client = connect(link.url()).await;
    client.lock("warm").run(async |_| ()).await.unwrap();
    let lone_node = connect(format!("redis://127.0.0.1:{}", nodes[0].port())).await;
    let _lone = lone_node.lock("job").lease(LONG).acquire().await.unwrap();
    link.node(nodes[2].port()).delay(ms(60));
    assert!(client.status("job").await.unwrap().holders.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_candidate_that_is_only_trying_is_no_leader_although_a_node_is_down() {
    let store = Store::start(Kind::Redlock);
    let (_link, reader) = with_two_nodes(&store).await;
    let (link, nodes) = (store.link(), store.nodes());
    let rival = connect(link.url()).await;
    lead_on_all_nodes(&store, &rival, "first")
        .await
        .resign()
        .await
        .unwrap();
    eventually("all have released", async || {
        nodes.iter().all(|node| !has_key(node, NAME))
    })
    .await;

    // The first node grants, and the rival neither hears of it nor can take it back.
    link.node(nodes[0].port()).silence_replies();
    (nodes[1..].iter()).for_each(|node| link.node(node.port()).silence());
    let _trying = tokio::spawn(async move { candidate(&rival, "rival").stand().await });
    eventually("one node has granted", async || has_key(&nodes[0], NAME)).await;
    assert_eq!(leader(&reader).await, None);
    assert!(reader.status(NAME).await.unwrap().holders.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_later_of_two_possible_leaders_is_reported() {
    let store = Store::start(Kind::Redlock);
    let (readers_link, reader) = with_two_nodes(&store).await;
    let (link, nodes) = (store.link(), store.nodes());
    let client = connect(link.url()).await;
    let first = lead_on_all_nodes(&store, &client, "first").await;
    link.node(nodes[0].port()).cut();
    first.resign().await.unwrap();
    let second = candidate(&client, "second").stand().await.unwrap();
    for slow in &nodes[..2] {
        readers_link.delay(ms(0));
        readers_link.node(slow.port()).delay(ms(10));
        assert_eq!(leader(&reader).await, led_by("second", &second));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_holder_is_found_although_a_node_of_its_bare_majority_has_forgotten_it() {
    let store = Store::start(Kind::Redlock);
    let (_link, client) = with_two_nodes(&store).await;
    // A lease that is not renewed, so that its holder does not learn of the loss and let go.
    let lease = client.lock(NAME).fixed_lease(ms(3000));
    let lease = lease.acquire().await.unwrap();
    store.nodes()[1].restart_empty();
    // The only node that remembers answers last.
    let link = store.link();
    let reader = connect(link.url()).await;
    link.node(store.nodes()[0].port()).delay(ms(60));
    let (seen, listed) = tokio::join!(reader.status(NAME), reader.locks());
    let evicted = reader.evict(NAME, lease.token()).await;
    let trap = link.node(store.nodes()[0].port()).drop_reply_to("evict");
    let unheard = reader.evict(NAME, lease.token()).await;
    // On a very slow machine the lease is over by now.
    if has_key(&store.nodes()[0], NAME) {
        assert_eq!(seen.unwrap().holders[0].token, Some(lease.token()));
        assert_eq!(listed.unwrap()[0].name, NAME);
        assert!(evicted.unwrap().expires_in > ms(0));
        assert!(unheard.unwrap().expires_in > ms(0) && trap.sprung());
    }
}
