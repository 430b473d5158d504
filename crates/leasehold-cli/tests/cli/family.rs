//! Shared locks, permits, several names at once, and runs inside runs.

use testkit::Store;

use crate::sandbox::Sandbox;

testkit::suite!([Sqlite, Redis]:
    readers_share_and_a_writer_waits_for_them_all,
    permits_admit_as_many_as_there_are,
    several_names_are_taken_all_or_none,
    a_nested_run_of_the_same_name_re_enters,
    a_nested_run_of_another_name_has_its_own_token,
    a_token_that_the_store_does_not_confirm_re_enters_nothing,
);

async fn readers_share_and_a_writer_waits_for_them_all(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let [first, second] = [sandbox.hold("x -s"), sandbox.hold("x -s")];
    let writer = sandbox.queue("x -- echo wrote");
    first.finish().exits(0);
    assert_eq!(sandbox.status("x")["waiters"][0]["pid"], writer.pid());
    second.finish().exits(0);
    writer.finish().exits(0).prints("wrote\n");
}

async fn permits_admit_as_many_as_there_are(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let _two = sandbox.hold("x --permits 2/3");
    let third = sandbox.hold("x --permits 3");
    sandbox.run("run x --permits 3 -n -- true").exits(75);
    sandbox
        .run("run x --permits 4 -n -- true")
        .exits(64)
        .says("3 permits");
    third.finish().exits(0);
    sandbox.run("run x --permits 3 -n -- true").exits(0);
}

async fn several_names_are_taken_all_or_none(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.hold("c --also b");
    assert_eq!(sandbox.status("c")["holders"][0]["token"], holder.token());
    sandbox
        .run("run a --also b -n -- true")
        .exits(75)
        .says("lock \"b\"");
    sandbox.assert_free("a");
    holder.finish().exits(0);
    let tokens = sandbox
        .run("run a --also b --also a -- printenv LEASEHOLD_TOKENS")
        .json();
    assert!(tokens["a"].is_u64() && tokens["b"].is_u64(), "{tokens}");
}

async fn a_nested_run_of_the_same_name_re_enters(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let show = "printenv LEASEHOLD_TOKEN";
    let script = format!(
        "{show}
         leasehold run x -n -- {show}
         leasehold run x -n -s --max-hold 1m -- {show}
         leasehold run x -n --also z -- {show}
         leasehold run y -- leasehold run x -n -- {show}
         env -u LEASEHOLD_TOKENS leasehold run x -n -- {show}
         env -u LEASEHOLD_TOKENS -u LEASEHOLD_TOKEN leasehold run x -n -- true"
    );
    let printed = sandbox
        .run(&format!("run x -c '{script}'"))
        .exits(75)
        .stdout;
    assert_eq!(
        printed,
        printed.split_inclusive('\n').next().unwrap().repeat(6)
    );
    sandbox.assert_free("x");
}

async fn a_nested_run_of_another_name_has_its_own_token(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.hold("x -- leasehold run y");
    assert_eq!(sandbox.status("y")["holders"][0]["token"], holder.token());
    assert_eq!(sandbox.status("x")["holders"][0]["pid"], holder.pid());
    holder.finish().exits(0);
}

async fn a_token_that_the_store_does_not_confirm_re_enters_nothing(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let stale = sandbox.hold("x").finish().stdout;
    let line = format!(
        "LEASEHOLD_NAME=x LEASEHOLD_TOKEN={} leasehold run x -n -- true",
        stale.trim()
    );
    sandbox.shell(&line).exits(0);
    let _holder = sandbox.hold("x");
    sandbox.shell(&line).exits(75);
}

#[test]
fn a_nested_run_that_needs_more_than_the_outer_holds_is_refused() {
    let sandbox = Sandbox::local();
    sandbox
        .run("run x -s -- leasehold run x -- true")
        .exits(64)
        .says("as shared");
    sandbox
        .run("run x --permits 3 -- leasehold run x --permits 2/3 -- true")
        .exits(64);
    sandbox
        .run("run x --permits 1 -- leasehold run x --permits 1 -n -- true")
        .exits(0);
}

#[test]
fn a_nested_run_keeps_its_own_maximum_hold() {
    let nested = "leasehold run x --max-hold 100ms -- sleep 100; echo $?";
    Sandbox::local()
        .run(&format!("run x -c '{nested}'"))
        .exits(0)
        .prints("76\n");
}

#[test]
fn a_nested_run_finds_a_relative_store_from_another_directory() {
    let sandbox = Sandbox::new("sqlite://locks.db");
    let nested = "mkdir sub && cd sub && leasehold status x --json";
    assert!(sandbox.run(&format!("run x -c '{nested}'")).json()["holders"][0].is_object());
}
