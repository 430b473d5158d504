//! ACL users, and servers that are set up otherwise than by default.

use crate::common::*;

/// Makes the user `app` from the rules that the manual gives.
fn create_user(store: &Store, more_rules: &[&str]) {
    let manual = include_str!("../../../../docs/stores.md");
    let (_, rules) = manual.split_once("ACL SETUSER app on >PASSWORD").unwrap();
    let rules = rules.split_once("```").unwrap().0.split_whitespace();
    let command = ["ACL", "SETUSER", "app", "on", ">pw"]
        .into_iter()
        .chain(rules);
    let command: Vec<_> = command.chain(more_rules.iter().copied()).collect();
    store.nodes().iter().for_each(|node| node.cmd(&command));
}

async fn connect_as_user(url: String) -> Client {
    connect(url.replace("://", "://app:pw@") + "?prefix=app:").await
}

async fn the_documented_acl_rules_are_enough(store: Store) {
    create_user(&store, &[]);
    let link = store.link();
    let clients = futures_util::future::join_all((0..3).map(|_| connect_as_user(link.url()))).await;
    let trap = link.drop_reply_to(commit_of(&store));
    count_together(&clients, "n", 2, 20).await;
    assert!(trap.sprung());
    let delete = clients[0].update("n", |_: Option<u64>| Change::Delete);
    delete.fenced_by("job", 1).await.unwrap();
    let denials = |node: &testkit::Server| node.cmd::<Vec<redis::Value>>(&["ACL", "LOG"]);
    assert_eq!(
        store.nodes().iter().flat_map(denials).collect::<Vec<_>>(),
        []
    );
}

testkit::suite!([Redis, Cluster]: the_documented_acl_rules_are_enough);

#[tokio::test]
async fn a_user_who_lacks_a_command_is_denied_and_writes_nothing() {
    let store = Store::start(Kind::Redis);
    for rule in ["-multi", "-exec", "-watch", "-set"] {
        create_user(&store, &[rule]);
        let client = connect_as_user(store.url()).await;
        assert_fails(
            client.update("n", add_one).await,
            ErrorKind::Denied,
            "NOPERM",
        );
        assert!(!store.redis::<bool>("n", &["EXISTS", "app:n"]), "{rule}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn updates_go_on_where_the_turns_are_denied() {
    let store = Store::start(Kind::Redis);
    create_user(&store, &["-time"]);
    let clients =
        futures_util::future::join_all((0..4).map(|_| connect_as_user(store.url()))).await;
    count_together(&clients, "n", 1, 50).await;
}

#[tokio::test]
async fn a_full_redis_is_unavailable_and_writes_nothing() {
    let store = Store::start(Kind::Redis);
    let client = connect(store.url()).await;
    store.redis::<()>("n", &["CONFIG", "SET", "maxmemory", "1"]);
    assert_fails(
        client.update("n", add_one).timeout(ms(1000)).await,
        ErrorKind::Unavailable,
        "OOM",
    );
    assert_eq!(count(&client, "n").await, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_database_that_defaults_to_serializable_loses_no_update() {
    let store = Store::start(Kind::Postgres);
    let database = store.database();
    store.sql(&format!(
        "ALTER DATABASE {database} SET default_transaction_isolation = 'serializable'"
    ));
    let clients = futures_util::future::join_all((0..3).map(|_| connect(store.url()))).await;
    count_together(&clients, "n", 2, 15).await;
}

/// So does the SET of an update on a Redis that is too old for KEEPTTL.
#[tokio::test]
async fn a_write_that_fails_inside_exec_fails_the_update() {
    let rename = "--rename-command";
    let server = testkit::Server::redis(&[rename, "DEL", "UNUSED", rename, "LPOP", "DEL"]);
    let client = connect(server.url()).await;
    set(&client, "n", 1).await;
    let delete = client.update("n", |_: Option<u64>| Change::Delete);
    assert_fails(delete.await, ErrorKind::InvalidInput, "WRONGTYPE");
    assert_eq!(count(&client, "n").await, Some(1));
}
