//! What a client reports to `metrics` and `tracing`. Both are set for the whole process.
#![cfg(feature = "metrics")]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::Client;
use metrics::{
    Counter, CounterFn, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit,
};
use testkit::Store;

/// How often each metric was touched.
static SEEN: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

struct Tally(String);

impl Tally {
    fn of(key: &Key) -> Arc<Self> {
        assert_eq!(key.labels().count(), 0, "{key} has labels");
        Arc::new(Self(key.name().to_owned()))
    }
}

impl CounterFn for Tally {
    fn increment(&self, by: u64) {
        *SEEN.lock().unwrap().entry(self.0.clone()).or_default() += by;
    }

    fn absolute(&self, _: u64) {
        unreachable!("counters only grow")
    }
}

impl HistogramFn for Tally {
    fn record(&self, _: f64) {
        self.increment(1);
    }
}

struct Recorder;

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Tally::of(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        unreachable!("there are no gauges")
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Tally::of(key))
    }
}

#[tokio::test]
async fn each_event_is_counted_and_logged_with_no_password() {
    metrics::set_global_recorder(Recorder).unwrap();
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.with_writer(log.reopen().unwrap()).init();
    let store = Store::redis_with(&["--requirepass", "hunter2"]);
    let client = Client::connect(&store.url_as("", "hunter2")).await.unwrap();

    let hour = Duration::from_secs(3600);
    let lease = client.lock("job").lease(hour).acquire().await.unwrap();
    client
        .lock("job")
        .wait(Duration::from_millis(300))
        .acquire()
        .await
        .unwrap_err();
    lease.extend(hour).await.unwrap();
    client.evict("job", lease.token()).await.unwrap();
    lease.extend(hour).await.unwrap_err();
    drop(lease);
    let lose_once = |count: Option<u32>| {
        store.redis::<()>("n", &["SET", "n", "1", "NX"]);
        async move { count.unwrap_or(0) + 1 }
    };
    assert_eq!(client.update_async("n", lose_once).await.unwrap(), 2);

    let expected = [
        "leasehold_lock_busy_total",
        "leasehold_lock_hold_seconds",
        "leasehold_lock_losses_total",
        "leasehold_lock_renewals_total",
        "leasehold_lock_wait_seconds",
        "leasehold_update_conflicts_total",
    ];
    assert_eq!(
        *SEEN.lock().unwrap(),
        expected.map(|name| (name.to_owned(), 1)).into()
    );
    let log = std::fs::read_to_string(log.path()).unwrap();
    for event in [
        "connected",
        "granted",
        "waiting",
        "renewed",
        "evicted",
        "lease lost",
        "let go",
    ] {
        assert!(log.contains(event), "no {event:?} in {log}");
    }
    assert!(!log.contains("hunter2"));
}
