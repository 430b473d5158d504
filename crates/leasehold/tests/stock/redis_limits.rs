//! Redis with few rights, or no memory left.

use crate::common::*;

testkit::suite!([Redis, Cluster]: the_documented_acl_rules_are_enough);

/// Makes the user `app` from the rules that the manual gives, and gives its URL.
fn create_user(store: &Store) -> String {
    let manual = include_str!("../../../../docs/stores.md");
    let (_, rules) = manual.split_once("ACL SETUSER app on >PASSWORD").unwrap();
    let mut command = vec!["ACL", "SETUSER", "app", "on", ">pw"];
    command.extend(rules.split_once("```").unwrap().0.split_whitespace());
    store.nodes().iter().for_each(|node| node.cmd(&command));
    store.url_as("app", "pw") + "?prefix=app:"
}

async fn the_documented_acl_rules_are_enough(store: Store) {
    let link = store.link();
    let url = create_user(&store);
    let client = connect(
        link.url_with("prefix=app:")
            .replacen("://", "://app:pw@", 1),
    )
    .await;
    client.counter("n").add(2).await.unwrap();
    let trap = link.drop_reply_to(":counted:");
    assert_eq!(taken(client.counter("n").take(1).await.unwrap()), Ok(1));
    assert!(trap.sprung());

    let sale = open(url, &[("tv", 2)]).await;
    hold(&sale, "paid", "tv", LONG).await;
    assert_eq!(sale.confirm("paid").await.unwrap(), OrderState::Sold);
    hold(&sale, "left", "tv", ms(1)).await;
    wait_for_state(&sale, "left", Some(OrderState::Expired)).await;
    sale.restock("van", [("tv", 1)]).await.unwrap();
    assert_eq!(level(&sale, "tv").await, [2, 0, 1]);
    assert_eq!(all_orders(&sale).await.len(), 2);
    assert!(sale.delete().await.unwrap());
    for node in store.nodes() {
        assert_eq!(node.cmd::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    }
}

#[tokio::test]
async fn orders_can_be_paged_through_where_info_is_denied() {
    let store = Store::start(Kind::Redis);
    let sale = open(create_user(&store), &[("tv", 1000)]).await;
    store.redis::<()>("", &["ACL", "SETUSER", "app", "-info"]);
    join_all((0..1000).map(async |id| sell(&sale, &id.to_string(), "tv", 1).await)).await;
    assert_eq!(all_orders(&sale).await.len(), 1000);
}

#[tokio::test]
async fn a_denied_command_never_leaves_half_an_order() {
    let store = Store::start(Kind::Redis);
    let sale = open(create_user(&store), &[("tv", 10)]).await;
    let allow = |rule: String| store.redis::<()>("", &["ACL", "SETUSER", "app", &rule]);
    for command in ["hsetnx", "zadd", "hset", "hdel"] {
        allow(format!("-{command}"));
        let held = sale.order(command).item("tv", 1).hold(ms(1)).await;
        match command {
            "hdel" => drop(held.unwrap()),
            _ => assert_fails(held, ErrorKind::Denied, command),
        }
        allow(format!("+{command}"));
    }
    wait_for_state(&sale, "hdel", Some(OrderState::Expired)).await;
    assert_eq!(level(&sale, "tv").await, [10, 0, 0]);
    assert_eq!(all_orders(&sale).await.len(), 1);
}

#[tokio::test]
async fn a_full_redis_takes_no_new_order_and_finishes_the_old_ones() {
    let store = Store::start(Kind::Redis);
    let sale = open(store.url(), &[("tv", 10)]).await;
    let client = connect_within(&store.url(), ms(1500)).await;
    client.counter("n").add(5).await.unwrap();
    for (id, time) in [("paid", LONG), ("left", LONG), ("slow", ms(300))] {
        hold(&sale, id, "tv", time).await;
    }
    store.redis::<()>("", &["CONFIG", "SET", "maxmemory", "1"]);

    let new = sale.order("new").item("tv", 1).take();
    let (paid, new, left) = tokio::join!(sale.confirm("paid"), new, sale.cancel("left"));
    assert_eq!((paid.unwrap(), left.unwrap()), (OrderState::Sold, ()));
    assert_fails(new, ErrorKind::Unavailable, "out of memory");
    let (counter, other) = (client.counter("n"), client.stock("other"));
    let (taken, created) = tokio::join!(counter.take(1), other.create([("tv", 1)]).into_future());
    assert_fails(taken, ErrorKind::Unavailable, "OOM");
    assert_fails(created, ErrorKind::Unavailable, "OOM");
    wait_for_state(&sale, "slow", Some(OrderState::Expired)).await;
    assert_eq!(level(&sale, "tv").await, [9, 0, 1]);
    assert_eq!(count(&client, "n").await, 5);
    assert!(!sale.create([("tv", 10)]).await.unwrap());
    assert!(sale.delete().await.unwrap());
    assert!(store.keys().iter().all(|key| key.starts_with('n')));
}
