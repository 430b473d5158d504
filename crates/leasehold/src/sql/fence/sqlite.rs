//! The fence in SQLite, where its write takes the lock on the whole file.

use super::{CANNOT_CREATE, Claim, Entry};
use crate::Result;
use crate::sql::Database;
use crate::sql::failure::{code, explain, lacks_table};

const BUSY: &str = "5";

pub(super) async fn enter<DB: Database>(
    connection: &mut DB::Connection,
    claims: &[Claim<'_>],
    create: bool,
) -> Result<Entry<DB>> {
    if create {
        // With IF NOT EXISTS this could turn into a read, after which a write no longer waits.
        match DB::run(connection, include_str!("sqlite.sql").to_owned(), None).await {
            Ok(_) => {}
            Err(error) if error.to_string().contains("already exists") => {}
            Err(error) if code(&error) == BUSY => return Ok(Entry::Occupied),
            Err(error) => return Err(explain::<DB>(error).context(CANNOT_CREATE)),
        }
    }
    let upserts = claims
        .iter()
        .map(|claim| claim.upsert(DB::DIALECT))
        .collect();
    match DB::run(connection, upserts, None).await {
        Ok(reply) => Ok(Entry::Entered(reply.rows)),
        Err(error) if lacks_table(&error) => Ok(Entry::NoTable),
        Err(error) if code(&error) == BUSY => Ok(Entry::Occupied),
        Err(error) => Err(explain::<DB>(error)),
    }
}
