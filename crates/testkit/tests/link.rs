//! Each fault of a link does what it says, as a client and a real Redis see it.

use std::time::{Duration, Instant};

use redis::{Connection, RedisResult, cmd};
use testkit::{Kind, Link, Store, wait_until};

/// Ends a read that no reply will ever end.
const SHORT_READ: Option<Duration> = Some(Duration::from_millis(100));

fn linked() -> (Store, Link, Connection) {
    let store = Store::start(Kind::Redis);
    let link = store.link();
    let connection = connect(&link).unwrap();
    (store, link, connection)
}

fn connect(link: &Link) -> RedisResult<Connection> {
    redis::Client::open(link.url())?.get_connection()
}

fn increment(connection: &mut Connection) -> RedisResult<u32> {
    cmd("INCR").arg("n").query(connection)
}

fn count(store: &Store) -> Option<u32> {
    store.redis("n", &["GET", "n"])
}

#[test]
fn a_cut_closes_and_refuses_connections_until_it_is_restored() {
    let (_store, link, mut connection) = linked();
    assert_eq!(link.connections(), 1);
    link.cut();
    assert_eq!(link.connections(), 0);
    assert!(increment(&mut connection).is_err());
    assert!(
        connect(&link)
            .and_then(|mut new| increment(&mut new))
            .is_err()
    );
    link.restore();
    assert_eq!(increment(&mut connect(&link).unwrap()).unwrap(), 1);
}

#[test]
fn a_silence_kills_only_the_connections_that_lost_bytes() {
    let (store, link, mut talker) = linked();
    let mut idle = connect(&link).unwrap();
    talker.set_read_timeout(SHORT_READ).unwrap();
    let before = link.round_trips();
    link.silence();
    assert!(increment(&mut talker).unwrap_err().is_timeout());
    wait_until("the request to be swallowed", || {
        link.round_trips() > before
    });
    link.restore();
    assert!(increment(&mut talker).unwrap_err().is_timeout());
    assert_eq!(count(&store), None);
    assert_eq!(increment(&mut idle).unwrap(), 1);
}

#[test]
fn the_server_hears_of_a_close_only_after_the_silence() {
    let (store, link, mut connection) = linked();
    cmd("CLIENT")
        .arg("SETNAME")
        .arg("leaver")
        .exec(&mut connection)
        .unwrap();
    let listed = || {
        store
            .redis::<String>("", &["CLIENT", "LIST"])
            .contains("leaver")
    };
    link.silence();
    drop(connection);
    wait_until("the client to close", || link.connections() == 0);
    assert!(listed());
    link.restore();
    wait_until("the server to see the close", || !listed());
}

#[test]
fn with_silenced_replies_requests_still_arrive() {
    let (store, link, mut connection) = linked();
    connection.set_read_timeout(SHORT_READ).unwrap();
    link.silence_replies();
    assert!(increment(&mut connection).unwrap_err().is_timeout());
    wait_until("the request to arrive", || count(&store) == Some(1));
}

#[test]
fn a_reply_is_dropped_only_once_its_request_has_run() {
    let (store, link, mut connection) = linked();
    link.delay(Duration::from_millis(5));
    let trap = link.drop_reply_to("INCR");
    cmd("PING").exec(&mut connection).unwrap();
    assert!(!trap.sprung());
    assert!(increment(&mut connection).is_err());
    assert!(trap.sprung());
    assert_eq!(count(&store), Some(1));
    assert_eq!(increment(&mut connect(&link).unwrap()).unwrap(), 2);
}

#[test]
fn a_held_request_runs_late_on_its_old_connection() {
    let (store, link, mut connection) = linked();
    let held = link.hold_request("EXEC");
    cmd("MULTI").exec(&mut connection).unwrap();
    cmd("INCR").arg("n").exec(&mut connection).unwrap();
    assert!(cmd("EXEC").exec(&mut connection).is_err());
    link.cut();
    assert_eq!(count(&store), None);
    assert_eq!(held.deliver(), "*1\r\n:1\r\n");
    assert_eq!(count(&store), Some(1));
}

#[test]
fn only_matching_messages_are_dropped() {
    let (store, link, mut connection) = linked();
    let mut subscription = connection.as_pubsub();
    subscription.subscribe("news").unwrap();
    link.drop_messages_with("lost");
    store.redis::<()>("", &["PUBLISH", "news", "lost"]);
    // A message that shares the first one's chunk goes with it, so it may take a second.
    subscription.set_read_timeout(SHORT_READ).unwrap();
    wait_until("a message", || {
        store.redis::<()>("", &["PUBLISH", "news", "kept"]);
        let Ok(message) = subscription.get_message() else {
            return false;
        };
        assert_eq!(message.get_payload_bytes(), b"kept");
        true
    });
}

#[test]
fn a_delay_keeps_large_values_whole_and_round_trips_are_counted() {
    let (_store, link, mut connection) = linked();
    let round_trip = Duration::from_millis(20);
    link.delay(round_trip);
    let value: Vec<u8> = (0..8_000_000_u32).map(|n| (n % 251) as u8).collect();
    let before = link.round_trips();
    cmd("SET")
        .arg("k")
        .arg(&value)
        .exec(&mut connection)
        .unwrap();
    assert!(
        cmd("GET")
            .arg("k")
            .query::<Vec<u8>>(&mut connection)
            .unwrap()
            == value
    );

    let started = Instant::now();
    increment(&mut connection).unwrap();
    assert!(started.elapsed() >= round_trip);
    assert_eq!(link.round_trips() - before, 3);
}
