//! The command never outlives its lock, whatever happens to the link, the wrapper or the ticket.

use std::thread;
use std::time::Duration;

use testkit::{Kind, Link, Signal, Store, wait_until};

use crate::sandbox::{Running, Sandbox, wait_for_death};

testkit::suite!([Sqlite, Redis]:
    the_group_of_a_killed_wrapper_is_dead_before_a_rival_starts,
    the_group_of_a_frozen_wrapper_is_dead_before_a_rival_starts,
    the_maximum_hold_sends_term_then_kill_and_keeps_the_lock_between,
    a_holder_whose_ticket_is_gone_stops_and_does_not_recreate_it,
);

/// A holder whose grandchild ignores TERM, and a waiter that fails if it finds that one alive.
fn stubborn_holder_and_rival(sandbox: &Sandbox, options: &str) -> (Running, Running) {
    let holder = sandbox.spawn(&format!("run x {options} -- sh stubborn"));
    sandbox.wait_for("grandchild");
    (holder, sandbox.queue("x -- sh is-dead"))
}

fn lose_the_link(fault: fn(&Link)) {
    let store = Store::start(Kind::Redis);
    let (sandbox, link) = (Sandbox::new(store.url()), store.link());
    let options = format!("--store {} --lease 4 --grace 1h", link.url());
    let (holder, rival) = stubborn_holder_and_rival(&sandbox, &options);
    fault(&link);
    rival.finish().exits(0);
    assert_eq!(sandbox.read("termed"), "TERM\n");
    holder.wait().exits(76).says("not renewed in time");
}

#[test]
fn after_a_cut_link_the_group_gets_term_and_is_dead_before_a_rival_starts() {
    lose_the_link(Link::cut);
}

#[test]
fn after_a_silent_link_the_group_gets_term_and_is_dead_before_a_rival_starts() {
    lose_the_link(Link::silence);
}

#[test]
fn an_outage_of_a_third_of_the_lease_over_a_renewal_is_ridden_out() {
    let store = Store::start(Kind::Redis);
    let (sandbox, link) = (Sandbox::new(store.url()), store.link());
    let holder = sandbox.hold(&format!("x --store {} --lease 3", link.url()));
    let left_ms = || store.redis::<i64>("x", &["PTTL", "x"]);
    wait_until("a renewal to be near", || left_ms() < 2300);
    link.cut();
    thread::sleep(Duration::from_secs(1));
    link.restore();
    wait_until("a renewal", || left_ms() > 2300);
    holder.finish().exits(0).says_nothing();
}

#[test]
fn a_finished_command_keeps_its_exit_code_when_the_release_fails() {
    let store = Store::start(Kind::Redis);
    let (sandbox, link) = (Sandbox::new(store.url()), store.link());
    let holder = sandbox.hold(&format!("x --store {} --lease 5", link.url()));
    link.cut();
    holder.finish().exits(0).says("release failed");
}

async fn the_group_of_a_killed_wrapper_is_dead_before_a_rival_starts(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let (holder, rival) = stubborn_holder_and_rival(&sandbox, "--lease 3");
    holder.signal(Signal::KILL);
    rival.finish().exits(0);
}

async fn the_group_of_a_frozen_wrapper_is_dead_before_a_rival_starts(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let (holder, rival) = stubborn_holder_and_rival(&sandbox, "--lease 3");
    freeze_between_writes(&sandbox, &holder);
    rival.finish().exits(0);
    holder.signal(Signal::CONT);
    holder.wait().exits(76);
}

/// A process frozen inside a write would block the whole SQLite file, so this waits for a renewal
/// to end first.
fn freeze_between_writes(sandbox: &Sandbox, holder: &Running) {
    let left_ms = || sandbox.status("x")["holders"][0]["expires_in_ms"].as_u64();
    wait_until("a time between renewals", || {
        matches!(left_ms(), Some(2500..2900))
    });
    holder.signal(Signal::STOP);
}

async fn the_maximum_hold_sends_term_then_kill_and_keeps_the_lock_between(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let (holder, rival) = stubborn_holder_and_rival(&sandbox, "--max-hold 2 --lease 3 --grace 3.5");
    holder.wait().exits(76).says("maximum hold of 2s");
    rival.finish().exits(0);
    assert_eq!(sandbox.read("termed"), "TERM\n");
}

async fn a_holder_whose_ticket_is_gone_stops_and_does_not_recreate_it(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.spawn("run x --lease 3 --grace 1h -- sh stubborn");
    sandbox.wait_for("grandchild");
    store.wipe();
    holder.wait().exits(76).says("no longer has its ticket");
    sandbox.shell("sh is-dead").exits(0);
    sandbox.assert_free("x");
}

#[test]
fn a_loss_that_only_the_release_discovers_is_reported() {
    let store = Store::start(Kind::Redis);
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.hold("x --lease 1h");
    store.wipe();
    holder.finish().exits(76).says("had exited with 0");
}

#[test]
fn a_wrapper_killed_at_any_moment_of_its_start_leaves_no_command() {
    let store = Store::start(Kind::Redis);
    let sandbox = Sandbox::new(store.url());
    // Each round kills later than the one before, until several kills have come after the start.
    for round in 0.. {
        if sandbox.read("pids").lines().count() >= 10 {
            break;
        }
        let name = format!("x{round}");
        let wrapper = sandbox.spawn(&format!(
            "run {name} -c 'sleep 100 & echo $! >> pids; wait'"
        ));
        // The grant is the last step before the start.
        wait_until("the grant", || store.redis(&name, &["EXISTS", &name]));
        thread::sleep(Duration::from_micros(round * round * 20));
        drop(wrapper);
    }
    sandbox.read("pids").lines().for_each(wait_for_death);
}

#[test]
fn a_guardian_that_is_killed_is_replaced() {
    let sandbox = Sandbox::local();
    let holder = sandbox.spawn("run x -- sh stubborn");
    let grandchild = sandbox.wait_for("grandchild");
    let find = format!("pgrep -P {} lease-guardian", holder.pid());
    let next_guardian = |old: Option<u32>| {
        let mut found = None;
        wait_until("a guardian", || {
            found = sandbox.shell(&find).stdout.trim().parse().ok();
            found.is_some() && found != old
        });
        found
    };
    let first = next_guardian(None);
    testkit::signal(first.unwrap(), Signal::KILL);
    next_guardian(first);
    holder.signal(Signal::KILL);
    wait_for_death(&grandchild);
}

#[test]
fn a_command_that_ended_in_time_under_a_frozen_wrapper_keeps_its_exit_code() {
    let store = Store::start(Kind::Redis);
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.spawn("run x --lease 3 -c 'echo > started; sh await go; exit 5'");
    sandbox.wait_for("started");
    holder.signal(Signal::STOP);
    sandbox.create("go");
    sandbox.run("run x -- true").exits(0);
    holder.signal(Signal::CONT);
    holder.wait().exits(5);
}

/// The holder of a lock whose command has started a nested run, and a rival that waits for it.
#[cfg(target_os = "linux")]
fn nest(sandbox: &Sandbox) -> [crate::sandbox::Running; 2] {
    let nested = "leasehold run y -- sh stubborn & echo $! > nested; exec cat";
    let holder = sandbox.spawn(&format!("run x --grace 0 -c '{nested}'"));
    sandbox.wait_for("grandchild");
    [holder, sandbox.queue("x -- sh is-dead")]
}

#[cfg(target_os = "linux")]
#[test]
fn the_group_of_a_nested_run_is_dead_in_time_if_its_own_guardian_kills_it() {
    let store = Store::start(Kind::Redis);
    let sandbox = Sandbox::new(store.url());
    let [holder, rival] = nest(&sandbox);
    holder.finish().exits(0);
    rival.finish().exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn the_group_of_a_nested_run_is_dead_before_the_outer_lock_passes_on() {
    let store = Store::start(Kind::Redis);
    let sandbox = Sandbox::new(store.url());
    let [holder, rival] = nest(&sandbox);

    // This is a guardian that a busy host is slow to schedule. Its wrapper would wake it.
    let wrapper = sandbox.wait_for("nested");
    let guardian = sandbox.shell(&format!("pgrep -P {wrapper} lease-guardian"));
    for pid in [wrapper.as_str(), guardian.stdout.trim()] {
        testkit::signal(pid.parse().unwrap(), Signal::STOP);
        wait_until("a stop", || crate::sandbox::process_state(pid) == Some('T'));
    }
    holder.finish().exits(0);
    rival.finish().exits(0);
    wait_for_death(guardian.stdout.trim());
}
