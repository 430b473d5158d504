//! Each kind of store starts, keeps what it should, and goes away.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use testkit::{Kind, Server, Store, wait_until};

async fn keys_are_listed_and_wiped(store: Store) {
    for key in ["a", "b", "c"] {
        store.redis::<()>(key, &["SET", key, "1"]);
    }
    assert_eq!(store.keys(), ["a", "b", "c"]);
    store.wipe();
    assert!(store.keys().is_empty());
}

async fn cells_come_back_as_text_and_only_our_tables_are_wiped(store: Store) {
    for table in ["leasehold_a", "theirs"] {
        store.sql(&format!("CREATE TABLE {table} (n BIGINT, t TEXT, z TEXT)"));
        store.sql(&format!("INSERT INTO {table} VALUES (7, 'é', NULL)"));
    }
    store.wipe();
    assert!(store.sql("SELECT * FROM leasehold_a").is_empty());
    assert_eq!(
        store.sql("SELECT * FROM theirs"),
        [[Some("7".into()), Some("é".into()), None]]
    );
}

testkit::suite!([Redis, Sentinel, Cluster, Redlock]: keys_are_listed_and_wiped);
testkit::suite!([Sqlite, Postgres, Mysql, PgBouncer]: cells_come_back_as_text_and_only_our_tables_are_wiped);

#[test]
fn redis_keeps_its_data_over_a_restart_unless_it_restarts_empty() {
    let server = Server::redis(&["--requirepass", "p@ss word"]);
    server.cmd::<()>(&["SET", "k", "v"]);
    server.kill();
    assert!(server.try_cmd::<()>(&["PING"]).is_err());
    server.restart();
    assert_eq!(server.cmd::<String>(&["GET", "k"]), "v");
    server.restart_empty();
    assert_eq!(server.cmd::<u32>(&["DBSIZE"]), 0);
}

#[test]
fn a_redis_with_a_password_has_loaded_its_data_when_restart_returns() {
    let slow_loading = ["--key-load-delay", "100"];
    let server = Server::redis(&[["--requirepass", "secret"], slow_loading].concat());
    server.cmd::<()>(&[
        "EVAL",
        "for n = 1, 3000 do redis.call('SET', n, n) end",
        "0",
    ]);
    server.restart();
    assert_eq!(server.cmd::<u32>(&["DBSIZE"]), 3000);
}

#[test]
fn a_redis_that_refuses_the_default_user_still_starts() {
    let server = Server::redis(&["--user", "default", "off"]);
    assert_eq!(
        server.try_cmd::<()>(&["PING"]).unwrap_err().code(),
        Some("NOAUTH")
    );
}

fn sql_keeps_its_data_over_a_restart_unless_it_restarts_empty(kind: Kind) {
    let store = Store::start_private(kind);
    let server = &store.nodes()[0];
    store.sql("CREATE TABLE leasehold_a (n INT); INSERT INTO leasehold_a VALUES (1)");
    server.freeze();
    server.restart();
    assert_eq!(store.sql("SELECT n FROM leasehold_a").len(), 1);
    server.restart_empty();
    assert!(store.tables().is_empty());
}

#[test]
fn postgres_restarts() {
    sql_keeps_its_data_over_a_restart_unless_it_restarts_empty(Kind::Postgres);
}

#[test]
fn mysql_restarts() {
    sql_keeps_its_data_over_a_restart_unless_it_restarts_empty(Kind::Mysql);
}

#[test]
#[should_panic(expected = "use Store::start_private")]
fn a_shared_server_cannot_be_killed() {
    Store::start(Kind::Postgres).nodes()[0].kill();
}

#[test]
fn frozen_servers_do_not_outlive_a_killed_test_process() {
    const VICTIM: &str = "TESTKIT_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let stores = [Kind::Redis, Kind::Postgres].map(Store::start_private);
        for server in stores.iter().flat_map(Store::nodes) {
            server.freeze();
            eprintln!("{}", server.port());
        }
        std::io::stdin().lines().next();
        return;
    }

    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "frozen_servers_do_not_outlive"])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(victim.stderr.take().unwrap()).lines();
    let ports: Vec<u16> = lines
        .take(2)
        .map(|line| line.unwrap().parse().unwrap())
        .collect();
    let listens = |port: &u16| TcpStream::connect(("127.0.0.1", *port)).is_ok();
    assert_eq!(ports.iter().filter(|port| listens(port)).count(), 2);

    victim.kill().unwrap();
    victim.wait().unwrap();
    wait_until("the servers to go", || !ports.iter().any(listens));
}
