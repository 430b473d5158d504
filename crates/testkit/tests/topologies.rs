//! Failovers, migrations and TLS really happen, and a link keeps its client behind it.

use std::fs;

use redis::{ClientTlsConfig, RedisResult, TlsCertificates, cmd};
use sqlx::{Connection, PgConnection};
use testkit::{Certificates, Kind, Link, Replicated, Server, Store, TlsPostgres, TlsRedis};

fn through(link: &Link, server: &Server) -> redis::Connection {
    let url = format!("redis://127.0.0.1:{}", link.node(server.port()).port());
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

#[test]
fn sentinels_fail_over_on_request_and_a_link_rewrites_what_they_announce() {
    let store = Store::start(Kind::Sentinel);
    let link = store.link();
    let mut events = through(&link, &store.sentinels()[0]);
    let mut events = events.as_pubsub();
    events.subscribe("+switch-master").unwrap();
    store.redis::<()>("k", &["SET", "k", "v"]);

    let old = store.primary_for("k");
    let new = store.failover();
    assert_ne!(new.port(), old.port());
    assert!(new.is_primary());
    assert_eq!(store.redis::<String>("k", &["GET", "k"]), "v");

    let entrance = link.node(new.port()).port();
    let event: String = events.get_message().unwrap().get_payload().unwrap();
    assert!(event.ends_with(&format!(" {entrance}")), "{event}");
    let announced: (String, u16) = cmd("SENTINEL")
        .arg(&["GET-MASTER-ADDR-BY-NAME", Store::SENTINEL_SERVICE])
        .query(&mut through(&link, &store.sentinels()[1]))
        .unwrap();
    assert_eq!(announced.1, entrance);

    assert_eq!(store.failover().port(), old.port());
}

#[test]
fn a_failover_that_a_sentinel_gives_up_is_asked_for_again() {
    let store = Store::start(Kind::Sentinel);
    let replica = store.sync_replica("k");
    replica.cmd::<()>(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof"]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let has_given_up = || store.sentinels()[0].log().contains("-failover-abort");
            testkit::wait_until("the sentinel to give up", has_given_up);
            replica.cmd::<()>(&["ACL", "SETUSER", "default", "+@all"]);
        });
        assert_eq!(store.failover().port(), replica.port());
    });
}

#[test]
fn sentinels_with_a_password_replace_a_frozen_primary() {
    let store = Store::sentinel_with_password("secret");
    let stranger = cmd("PING").exec(&mut through(&store.link(), &store.sentinels()[0]));
    assert_eq!(stranger.unwrap_err().code(), Some("NOAUTH"));
    let old = store.primary_for("k");
    old.freeze();
    assert!(store.wait_for_announcement(old).is_primary());
}

#[test]
fn a_half_moved_slot_asks_and_a_moved_one_redirects_within_the_link() {
    let store = Store::start(Kind::Cluster);
    let link = store.link();
    store.redis::<()>("k", &["MSET", "k", "1", "{k}side", "2"]);
    let mut source = through(&link, store.primary_for("k"));
    store.begin_migration("k");
    let asked = cmd("GET").arg("k").exec(&mut source).unwrap_err();
    assert_eq!(asked.code(), Some("ASK"));
    store.finish_migration("k");
    let moved = cmd("GET").arg("k").exec(&mut source).unwrap_err();
    assert_eq!(moved.code(), Some("MOVED"));

    let entrance = link.node(store.primary_for("k").port()).port();
    for redirect in [asked, moved] {
        assert_eq!(
            redirect.redirect_node().unwrap().0,
            format!("127.0.0.1:{entrance}")
        );
    }
    let slots = cmd("CLUSTER")
        .arg("SLOTS")
        .query::<redis::Value>(&mut source)
        .unwrap();
    assert!(format!("{slots:?}").contains(&format!("int({entrance})")));

    for _ in 0..3 {
        store.move_slot("k");
        assert_eq!(
            store.redis::<Vec<u32>>("k", &["MGET", "k", "{k}side"]),
            [1, 2]
        );
    }
}

#[test]
fn a_shard_fails_over_on_request_and_when_its_primary_dies() {
    let store = Store::cluster_with_replicas();
    store.redis::<()>("k", &["SET", "k", "v"]);
    let first = store.primary_for("k");
    let second = store.failover_shard("k");
    assert_ne!(first.port(), second.port());
    store.sync_replica("k");
    second.kill();
    assert_eq!(store.wait_for_new_owner("k", second).port(), first.port());
    assert_eq!(store.redis::<String>("k", &["GET", "k"]), "v");
}

#[test]
fn a_promoted_replica_lacks_what_it_lagged_behind() {
    let pair = Replicated::start();
    pair.primary.cmd::<()>(&["SET", "early", "1"]);
    pair.wait_for_replica();
    pair.replication.silence();
    pair.primary.cmd::<()>(&["SET", "late", "1"]);
    pair.promote();
    assert!(pair.replica.is_primary());
    assert_eq!(pair.replica.cmd::<Vec<String>>(&["KEYS", "*"]), ["early"]);
}

fn ping_over_tls(redis: &TlsRedis, trusted: &Certificates, identify: bool) -> RedisResult<()> {
    let client_tls = identify.then(|| ClientTlsConfig {
        client_cert: fs::read(&trusted.client_cert).unwrap(),
        client_key: fs::read(&trusted.client_key).unwrap(),
    });
    let root_cert = fs::read(&trusted.ca).ok();
    let client = redis::Client::build_with_tls(
        redis.url(),
        TlsCertificates {
            client_tls,
            root_cert,
        },
    )?;
    cmd("PING").exec(&mut client.get_connection()?)
}

#[test]
fn tls_redis_is_trusted_only_through_its_own_authority() {
    let redis = TlsRedis::start();
    ping_over_tls(&redis, &redis.certificates, false).unwrap();
    assert!(ping_over_tls(&redis, &Certificates::generate(), false).is_err());
}

#[test]
fn tls_redis_can_require_a_client_certificate() {
    let redis = TlsRedis::requiring_client_certificate();
    ping_over_tls(&redis, &redis.certificates, true).unwrap();
    assert!(ping_over_tls(&redis, &redis.certificates, false).is_err());
}

#[tokio::test]
async fn tls_postgres_is_trusted_only_through_its_own_authority() {
    let postgres = TlsPostgres::start();
    let trusting = format!(
        "{}&sslrootcert={}",
        postgres.url(),
        postgres.certificates.ca.display()
    );
    PgConnection::connect(&trusting).await.unwrap();
    assert!(PgConnection::connect(&postgres.url()).await.is_err());
}
