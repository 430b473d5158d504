//! Starting one Redis or Valkey process, and sending it commands.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use redis::{FromRedisValue, RedisResult};

use crate::port::loopback;
use crate::process::{command, find_program, run};
use crate::server::{Program, Server};
use crate::wait::PATIENCE;

pub(crate) const CONFIG_FILE: &str = "redis.conf";

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| find_program("TESTKIT_REDIS", &["redis-server", "valkey-server"], &[]));

/// The major and minor version of the Redis or Valkey that the tests run on.
pub fn redis_version() -> (u32, u32) {
    static VERSION: LazyLock<(u32, u32)> = LazyLock::new(|| {
        let banner = run(command(&PROGRAM).arg("--version"));
        let parse = || {
            let mut numbers = banner.split_once("v=")?.1.split('.');
            Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
        };
        parse().unwrap_or_else(|| panic!("no version in {banner:?}"))
    });
    *VERSION
}

impl Server {
    /// Starts one Redis, with extra arguments such as `["--maxmemory", "2mb"]`.
    ///
    /// It keeps an append-only file that it never syncs, which is enough to survive a kill.
    pub fn redis(args: &[&str]) -> Self {
        let server = Self::new(Program::Redis, args);
        let mut config = format!(
            "bind 127.0.0.1\nport {}\ndir {:?}\nsave \"\"\nappendonly yes\nappendfsync no\n\
             repl-diskless-sync no\n",
            server.port(),
            server.data_dir(),
        );
        if redis_version() >= (7, 0) {
            config.push_str("enable-debug-command yes\n");
        }
        server.write(CONFIG_FILE, &config);
        server.start();
        server
    }

    /// The URL of this Redis alone, with no password in it.
    pub fn url(&self) -> String {
        assert_eq!(
            self.program,
            Program::Redis,
            "a SQL server's URL comes from its Store"
        );
        format!("redis://{}", loopback(self.port()))
    }

    /// Runs a Redis command on a new connection, signed in with the `--requirepass` password.
    #[track_caller]
    pub fn cmd<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_cmd(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} failed on port {}: {error}", self.port()),
        }
    }

    /// Like [`cmd`](Self::cmd), but returns a failure.
    pub fn try_cmd<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let mut connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some(password) = self.password() {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        redis::Cmd::new().arg(words).query(&mut connection)
    }

    /// One field of `INFO`, if the server reports it.
    pub fn info(&self, field: &str) -> Option<String> {
        self.cmd::<redis::InfoDict>(&["INFO"]).get(field)
    }

    /// Whether this Redis is a primary at present.
    pub fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    pub(crate) fn password(&self) -> Option<&String> {
        self.args
            .iter()
            .skip_while(|arg| *arg != "--requirepass")
            .nth(1)
    }
}

pub(crate) fn prepare(server: &Server) -> Command {
    fs::create_dir_all(server.data_dir()).expect("create the data directory");
    let mut command = command(&PROGRAM);
    command
        .current_dir(server.dir())
        .arg(server.path(CONFIG_FILE));
    command
}

/// Any answer but "loading" will do: a test may have configured the server to refuse us.
pub(crate) fn serves(server: &Server) -> bool {
    match server.try_cmd::<()>(&["PING"]) {
        Ok(()) => true,
        Err(error) => !error.is_io_error() && error.code() != Some("LOADING"),
    }
}
