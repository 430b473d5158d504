//! Signals to the wrapper while it waits, at the grant, and while the command runs.

use testkit::{Kind, Signal, Store, wait_until};

use crate::sandbox::{Sandbox, process_state};

const ENDING: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::HUP];

testkit::suite!([Sqlite, Redis]:
    a_signal_while_waiting_leaves_the_queue_and_starts_nothing,
    a_signal_reaches_the_command_and_frees_the_lock,
    the_lock_is_renewed_through_a_clean_up_longer_than_the_lease,
);

async fn a_signal_while_waiting_leaves_the_queue_and_starts_nothing(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.hold("x");
    for signal in ENDING {
        let waiter = sandbox.queue("x -- echo ran");
        waiter.signal(signal);
        waiter.wait().exits(128 + signal.as_raw()).prints("");
        assert!(sandbox.status("x")["waiters"][0].is_null());
    }
    holder.finish().exits(0);
    sandbox.assert_free("x");
}

#[test]
fn a_signal_at_the_grant_starts_nothing_and_passes_the_lock_on() {
    let store = Store::start(Kind::Redis);
    let sandbox = Sandbox::new(store.url());
    for signal in ENDING {
        let holder = sandbox.hold("x");
        let waiter = sandbox.queue("x -- echo ran");
        // A frozen waiter finds the grant and the signal at the same moment.
        waiter.signal(Signal::STOP);
        holder.finish().exits(0);
        assert_eq!(sandbox.status("x")["holders"][0]["pid"], waiter.pid());
        waiter.signal(signal);
        waiter.signal(Signal::CONT);
        waiter.wait().exits(128 + signal.as_raw()).prints("");
        sandbox.assert_free("x");
    }
}

async fn a_signal_reaches_the_command_and_frees_the_lock(store: Store) {
    let sandbox = Sandbox::new(store.url());
    for signal in ENDING {
        let holder = sandbox.hold("x");
        holder.signal(signal);
        holder.wait().exits(128 + signal.as_raw()).says_nothing();
        sandbox.assert_free("x");
    }
}

async fn the_lock_is_renewed_through_a_clean_up_longer_than_the_lease(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let script = "trap \"sleep 3.5; echo > cleaned; exit 7\" TERM; echo > started; . ./await";
    let holder = sandbox.spawn(&format!("run x --lease 3 --grace 0.1 -c '{script}'"));
    sandbox.wait_for("started");
    let rival = sandbox.queue("x -- test -e cleaned");
    holder.signal(Signal::TERM);
    holder.wait().exits(7);
    rival.finish().exits(0);
}

#[test]
fn a_child_may_finish_its_clean_up_after_the_command_has_died() {
    let sandbox = Sandbox::local();
    let child = "trap \"sleep 1 && echo > cleaned; exit\" TERM; echo > started; . ./await";
    let holder = sandbox.spawn(&format!("run x --grace 1m -c '({child}) & wait'"));
    sandbox.wait_for("started");
    holder.signal(Signal::TERM);
    holder.wait().exits(143);
    assert_eq!(sandbox.read("cleaned"), "\n");
}

#[test]
fn a_signal_that_the_command_handles_ends_nothing() {
    let sandbox = Sandbox::local();
    let script = "trap \"echo reloaded\" HUP USR1; echo started; set go; . ./await";
    let holder = sandbox.spawn(&format!("run x --grace 0 -c '{script}; exit 0'"));
    holder.wait_for_stdout("started\n");
    holder.signal(Signal::HUP);
    holder.wait_for_stdout("reloaded\n");
    holder.signal(Signal::USR1);
    holder.wait_for_stdout("reloaded\nreloaded\n");
    sandbox.create("go");
    holder.wait().exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn under_nohup_a_hangup_ends_neither_the_wait_nor_the_command() {
    let sandbox = Sandbox::local();
    let holder = sandbox.hold("x");
    let waiter = sandbox.spawn_shell("exec nohup leasehold run x -c 'kill -HUP $$; echo ran'");
    waiter.wait_for_stderr("is held by");
    waiter.signal(Signal::HUP);
    holder.finish().exits(0);
    waiter.wait().exits(0).prints("ran\n");
}

#[test]
fn a_paused_command_keeps_its_lock_and_still_hears_term() {
    let sandbox = Sandbox::local();
    let holder = sandbox.spawn("run x --lease 3 -c 'echo $$ > pid; kill -STOP $$; cat'");
    let pid = sandbox.wait_for("pid");
    wait_until("the command to stop", || process_state(&pid) == Some('T'));
    sandbox.run("run x -w 3.5 -- true").exits(75);
    holder.signal(Signal::TERM);
    holder.wait().exits(143);
}
