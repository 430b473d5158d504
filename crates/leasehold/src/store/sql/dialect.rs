//! Where the three databases differ.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    Mysql,
}

impl Dialect {
    /// SQLite has one writer at a time, and each connection is a thread.
    pub fn pool_size(self) -> usize {
        match self {
            Self::Sqlite => 2,
            Self::Postgres | Self::Mysql => 8,
        }
    }

    /// Creates whichever of our tables are missing. Many processes may run it at once.
    pub fn schema(self) -> String {
        match self {
            Self::Sqlite => include_str!("schema/sqlite.sql").to_owned(),
            // IF NOT EXISTS alone can fail when two run at once. The number spells "leasehol".
            Self::Postgres => concat!(
                "SELECT pg_advisory_xact_lock(7810756255721090924);",
                include_str!("schema/postgres.sql")
            )
            .to_owned(),
            Self::Mysql => include_str!("schema/mysql.sql").to_owned(),
        }
    }

    /// The names of our tables, which are the same in every dialect.
    pub fn tables(self) -> impl Iterator<Item = &'static str> {
        let statements = include_str!("schema/sqlite.sql").split("CREATE TABLE IF NOT EXISTS ");
        statements.skip(1).filter_map(|rest| rest.split(' ').next())
    }

    /// What a `{word}` in a statement stands for.
    pub fn phrase(self, word: &str) -> Option<&'static str> {
        Some(match (word, self) {
            ("now_us", Self::Sqlite) => {
                "(CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000)"
            }
            ("now_us", Self::Postgres) => {
                "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
            }
            ("now_us", Self::Mysql) => "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
            // `{insert_new} t .. {unless_present}` affects no row if the key exists.
            ("insert_new", Self::Mysql) => "INSERT IGNORE INTO",
            ("insert_new", _) => "INSERT INTO",
            ("unless_present", Self::Mysql) => "",
            ("unless_present", _) => "ON CONFLICT DO NOTHING",
            ("for_update", Self::Sqlite) => "",
            ("for_update", _) => "FOR UPDATE",
            // Goes first, and makes each ORDER BY .. LIMIT of the transaction walk an index.
            ("never_sort", Self::Postgres) => "SET LOCAL enable_sort = off;",
            ("never_sort", _) => "",
            // Follows an insert into leasehold_stock.
            ("or_change_entry", Self::Mysql) => {
                "ON DUPLICATE KEY UPDATE \
                 value = VALUES(value), queue = VALUES(queue), due_ms = VALUES(due_ms)"
            }
            ("or_change_entry", _) => {
                "ON CONFLICT (sale, name) DO UPDATE SET \
                 value = excluded.value, queue = excluded.queue, due_ms = excluded.due_ms"
            }
            _ => return None,
        })
    }

    /// What goes before and after the hex digits of a string of bytes.
    pub fn hex_literal(self) -> (&'static str, &'static str) {
        match self {
            Self::Postgres => ("E'\\\\x", "'::bytea"),
            Self::Sqlite | Self::Mysql => ("x'", "'"),
        }
    }
}
