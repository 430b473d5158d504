//! Bad input and unusable stores: the right exit code, a message with the cause, and no command.

use testkit::{Kind, Store, free_port, silent_listener};

use crate::sandbox::Sandbox;

testkit::suite!([Sqlite, Redis]: bad_arguments_exit_64_and_change_nothing);

async fn bad_arguments_exit_64_and_change_nothing(store: Store) {
    let sandbox = Sandbox::new(store.url());
    let long = "n".repeat(513);
    for (arguments, cause) in [
        ("''", "empty"),
        (&long, "512"),
        ("'a{b'", "brace"),
        ("x --also ''", "empty"),
        ("x --lease 0", "100ms to 24h"),
        ("x --lease 25h", "100ms to 24h"),
        ("x --lease 1e30", "100 years"),
        ("x --lease soon", "500ms"),
        ("x -w -5", "negative"),
        ("x -w 5M", "minutes or months"),
        ("x --max-hold 0", "longer than zero"),
        (&format!("x --label {long}"), "256"),
        ("x --permits 0", "K/N"),
        ("x -E 256", "256"),
        ("x -n -w 1", "cannot be used with"),
        ("x -s --permits 2", "cannot be used with"),
        ("x -c true", "cannot be used with"),
        ("", "<NAME>"),
        ("x --store ''", "empty"),
        ("x --store cache:6379", "no scheme"),
        ("x --store 'local?colour=red'", "colour"),
    ] {
        sandbox
            .run(&format!("run {arguments} -- echo ran"))
            .exits(64)
            .says(cause)
            .prints("");
    }
    for arguments in [
        "",
        "run x",
        "run x --",
        "evict x",
        "status ''",
        "completions",
    ] {
        sandbox.run(arguments).exits(64).prints("");
    }
    sandbox
        .run("run x echo ran")
        .exits(64)
        .says("put -- before it");
    sandbox.run("status --json").prints("[]\n");
}

#[test]
fn a_name_that_is_a_data_key_is_refused_and_the_data_kept() {
    let store = Store::start(Kind::Redis);
    store.redis::<()>("users", &["RPUSH", "users", "ann"]);
    Sandbox::new(store.url())
        .run("run users -- echo ran")
        .exits(64)
        .says("users")
        .prints("");
    assert_eq!(
        store.redis::<Vec<String>>("users", &["LRANGE", "users", "0", "-1"]),
        ["ann"]
    );
}

#[test]
fn an_unreachable_store_exits_69_even_with_a_busy_code() {
    let port = free_port();
    let sandbox = Sandbox::new(format!("redis://127.0.0.1:{port}"));
    sandbox
        .run("run x -E 0 -- echo ran")
        .exits(69)
        .says(&port.to_string())
        .prints("");
    sandbox.run("status").exits(69).says("refused");
}

#[test]
fn the_wait_bounds_connecting_to_a_silent_store() {
    let listener = silent_listener();
    let sandbox = Sandbox::new(format!("redis://:hunter2@127.0.0.1:{}", listener.port()));
    let failed = sandbox
        .run("run x -w 600ms -- echo ran")
        .exits(69)
        .says("within 600ms");
    assert!(!failed.stderr.contains("hunter2"), "{failed:?}");
}

#[test]
fn a_store_that_goes_silent_during_the_wait_is_unavailable_and_not_busy() {
    let store = Store::start(Kind::Redis);
    let (sandbox, link) = (Sandbox::new(store.url()), store.link());
    let _holder = sandbox.hold("x");
    let waiter = sandbox.queue(&format!(
        "x --store {} -w 4 --lease 1 -- echo ran",
        link.url()
    ));
    link.silence();
    waiter.finish().exits(69).prints("");
}

#[test]
fn a_wrong_password_exits_77_and_no_password_is_ever_shown() {
    let store = Store::redis_with(&["--requirepass", "right"]);
    let url = store.url_as("", "hunter2");
    let sandbox = Sandbox::new(&url);
    for (arguments, code) in [
        ("run x -- true", 77),
        ("--help", 0),
        ("run --help", 0),
        ("completions zsh", 0),
        (&format!("{url} status"), 64),
        (&format!("run x -w {url} -- true"), 64),
        (&format!("status --store '{url}?colour=red'"), 64),
    ] {
        let shown = sandbox.run(arguments).exits(code);
        assert!(!format!("{shown:?}").contains("hunter2"), "{shown:?}");
    }
}

#[test]
fn a_common_slip_gets_advice_that_works_and_none_that_misleads() {
    let sandbox = Sandbox::local();
    for (arguments, advice, misleading) in [
        ("lock x -- true", "leasehold run NAME", "stock"),
        ("unlock x", "leasehold evict", "stock"),
        ("counter get n", "leasehold get KEY", "tip"),
        ("set k 1", "leasehold update KEY", "tip"),
        ("update k -c 'echo 1'", "-- sh -c", "-- -c"),
        ("run x -z -- true", "'-z'", "-- -z"),
        ("run x --leas 5 -- true", "'--lease'", "-- --leas"),
        ("once x --schedule 0 2 1 1 1 -- true", "in quotes", "put --"),
        ("once x --schedule @daily true", "put --", "in quotes"),
        ("evict x", "evict --token <N> <NAME>", "--store"),
        ("evict x --token -1", "invalid value", "-- -1"),
        ("stock take s tv --order o --hold -5", "negative", "-- -5"),
        ("stock create s tv=1 --keep -5", "negative", "-- -5"),
    ] {
        let refused = sandbox.run(arguments).exits(64).says(advice);
        assert!(!refused.stderr.contains(misleading), "{refused:?}");
    }
}
