//! `run` when nothing goes wrong: exclusion, waiting, and what passes through to the command.

use testkit::Store;

use crate::sandbox::Sandbox;

testkit::suite!([Sqlite, Redis]:
    commands_under_one_lock_never_overlap_and_their_tokens_grow,
    a_busy_lock_exits_75_and_names_its_holder,
    waiters_name_the_holder_once_and_run_in_order,
    the_command_learns_its_name_token_and_store,
);

async fn commands_under_one_lock_never_overlap_and_their_tokens_grow(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let work = "mkdir inside && echo $LEASEHOLD_TOKEN >> tokens && sleep 0.01 && rmdir inside";
    let line = format!("for _ in 1 2 3; do leasehold run x -c '{work}' || exit; done");
    let workers: Vec<_> = (0..6).map(|_| sandbox.spawn_shell(&line)).collect();
    for worker in workers {
        worker.finish().exits(0);
    }
    let tokens: Vec<u64> = sandbox
        .read("tokens")
        .lines()
        .map(|t| t.parse().unwrap())
        .collect();
    assert_eq!(tokens.len(), 18);
    assert!(
        tokens.is_sorted_by(|earlier, later| earlier < later),
        "{tokens:?}"
    );
    sandbox.assert_free("x");
}

async fn a_busy_lock_exits_75_and_names_its_holder(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.hold("x --label 'release 4.2'");
    let named = format!("(pid {}, \"release 4.2\")", holder.pid());
    sandbox
        .run("run x -n -- echo ran")
        .exits(75)
        .says(&named)
        .prints("");
    sandbox
        .run("run x -w 0 -E 9 -- echo ran")
        .exits(9)
        .prints("");
    sandbox
        .run("run x -w 2 -- echo ran")
        .exits(75)
        .says(&named)
        .prints("");
    sandbox
        .run("run x -n -E 0 -q -- echo ran")
        .exits(0)
        .says_nothing()
        .prints("");
    sandbox.run("run X -n -- echo ran").exits(0).prints("ran\n");
    holder.finish().exits(0).says_nothing();
    sandbox.assert_free("x");
}

async fn waiters_name_the_holder_once_and_run_in_order(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let holder = sandbox.hold("x");
    let waiters = [1, 2, 3].map(|n| sandbox.queue(&format!("x -c 'echo {n} >> order'")));
    holder.finish().exits(0);
    for waiter in waiters {
        assert_eq!(waiter.finish().exits(0).stderr.lines().count(), 1);
    }
    assert_eq!(sandbox.read("order"), "1\n2\n3\n");
}

async fn the_command_learns_its_name_token_and_store(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let name = r#"'在庫 "a" * $HOME'"#;
    let holder = sandbox.hold(name);
    assert_eq!(sandbox.status(name)["holders"][0]["token"], holder.token());
    holder.finish().exits(0);
    let show = "printenv LEASEHOLD_NAME LEASEHOLD_STORE";
    let line = format!(
        "LEASEHOLD_STORE=bad leasehold run {name} --store {} -- {show}",
        store.url()
    );
    sandbox
        .shell(&line)
        .exits(0)
        .prints(&format!("在庫 \"a\" * $HOME\n{}\n", store.url()));
}

#[test]
fn stdin_output_arguments_and_other_descriptors_pass_through() {
    let sandbox = Sandbox::local();
    sandbox
        .shell("echo in | leasehold run x -- cat")
        .exits(0)
        .says_nothing()
        .prints("in\n");
    sandbox
        .run("run x -- printf '%s|' 'a b' '' -q --store '$x'")
        .prints("a b||-q|--store|$x|");
    sandbox
        .run("run x -c 'echo three >&3; echo err >&2' 3>&1")
        .prints("three\n")
        .says("err");
    sandbox
        .shell(r#"leasehold run x -- printf %s "$(printf '\377')" | od -An -tx1"#)
        .prints(" ff\n");
    sandbox
        .shell("leasehold run x -- yes | head -n 1")
        .exits(0)
        .says_nothing()
        .prints("y\n");
}

#[test]
fn the_exit_code_is_the_commands_own() {
    let sandbox = Sandbox::local();
    sandbox.run("run x -c 'exit 42'").exits(42).says_nothing();
    sandbox.run("run x -c 'kill -KILL $$'").exits(137);
    sandbox.run("run x -c 'kill -INT $$'").exits(130);
    sandbox
        .run("run x -- no-such-program")
        .exits(127)
        .says("\"no-such-program\" not found");
    sandbox
        .run("run x -- 'echo hello'")
        .exits(127)
        .says("use -c");
    sandbox
        .run("run x -- ./await")
        .exits(126)
        .says("Permission denied");
    sandbox.assert_free("x");
}

#[test]
fn the_default_store_is_local_and_says_so_unless_quiet() {
    let sandbox = Sandbox::local();
    let without_store = |line| sandbox.shell(&format!("unset LEASEHOLD_STORE; {line}"));
    let nested = without_store("leasehold run x -- leasehold run y -- true").exits(0);
    assert_eq!(nested.says("this host only").stderr.lines().count(), 1);
    without_store("leasehold -q run x -- true")
        .exits(0)
        .says_nothing();
    without_store("leasehold -q status -q")
        .exits(0)
        .says_nothing();
    without_store("leasehold --store local status")
        .exits(0)
        .says_nothing();
    let _holder = sandbox.hold("x");
    without_store("leasehold run x -n -- true").exits(75);
}

#[test]
fn what_the_command_leaves_behind_is_dead_before_the_release() {
    let sandbox = Sandbox::local();
    let holder = sandbox.spawn("run x --grace 1 -c 'sh stubborn & cat; exit 3'");
    sandbox.wait_for("grandchild");
    let rival = sandbox.queue("x -- sh is-dead");
    holder.finish().exits(3).says("left behind");
    rival.finish().exits(0);
    assert_eq!(sandbox.read("termed"), "TERM\n");
}

#[test]
fn a_process_that_leaves_the_group_is_left_alone() {
    let sandbox = Sandbox::local();
    let daemon = "setsid sh -c \"echo > detached; sh await go; echo > survived\"";
    sandbox
        .run(&format!("run x -c '{daemon} & sh await detached'"))
        .exits(0)
        .says_nothing();
    sandbox.assert_free("x");
    sandbox.create("go");
    sandbox.wait_for("survived");
}

#[test]
fn a_wait_that_runs_out_says_so() {
    let sandbox = Sandbox::local();
    let _holder = sandbox.hold("x");
    sandbox
        .run("run x -w 1 -- true")
        .exits(75)
        .says("gave up waiting: lock \"x\"");
    sandbox
        .run("run x -n -- true")
        .exits(75)
        .says("leasehold: lock \"x\"");
}
