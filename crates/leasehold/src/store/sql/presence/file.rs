//! SQLite: a client that waits keeps a file locked, and the system unlocks it when the process ends.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::Shared;
use crate::{Error, Result};

/// Removes its file when the client ends.
struct Mark(PathBuf);

impl Drop for Mark {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The same folder for all, whatever links their paths go through.
fn folder(database: &Path) -> io::Result<PathBuf> {
    let mut folder = database.canonicalize()?.into_os_string();
    folder.push("-waiters");
    Ok(folder.into())
}

pub(super) async fn stay(shared: &Shared, database: &Path) -> Result<()> {
    let mark = || -> io::Result<_> {
        let folder = folder(database)?;
        fs::create_dir_all(&folder)?;
        let mark = Mark(folder.join(&shared.inbox.id));
        let file = File::create(&mark.0)?;
        file.try_lock()?;
        Ok((file, mark))
    };
    let _held = mark().map_err(|error| {
        Error::unsupported(format!("cannot mark a waiter beside {database:?}: {error}"))
    })?;
    shared.open(shared.inbox.id.clone(), false);
    std::future::pending().await
}

/// Also removes the files of those that were killed.
pub(super) fn absent(database: &Path, channels: BTreeSet<String>) -> Vec<String> {
    let Ok(folder) = folder(database) else {
        return Vec::new();
    };
    let is_absent = |channel: &String| match File::open(folder.join(channel)) {
        Ok(file) => file
            .try_lock_shared()
            .map(|()| Mark(folder.join(channel)))
            .is_ok(),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    channels.into_iter().filter(is_absent).collect()
}
