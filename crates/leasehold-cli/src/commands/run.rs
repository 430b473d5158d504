//! `leasehold run`: runs a command while holding a lock.

use clap::Args;
use leasehold::{ErrorKind, Lease};

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::job::{Job, Options};
use crate::output;

/// Run a command while holding a lock
#[derive(Args)]
#[command(
    override_usage = "leasehold run [OPTIONS] <NAME> -- <COMMAND>...\n       \
                            leasehold run [OPTIONS] <NAME> -c <SHELL LINE>"
)]
pub struct Run {
    /// The lock's name
    name: String,

    #[command(flatten)]
    options: Options,
}

impl Run {
    pub async fn execute(self, context: &Context) -> Outcome {
        let mut job = Job::new(context, &self.name, &self.options)?;
        let client = job.connect().await?;
        let Some(lock) = job.lock(client).await? else {
            return job.run_under_outer_lease().await;
        };
        let lease = job.acquire(lock).await?;
        let outcome = job.supervise(&lease).await;
        release(lease, outcome).await
    }
}

/// Lets go of the lock. A store that cannot be reached changes nothing about what the command did.
async fn release(lease: Lease, outcome: Outcome) -> Outcome {
    let believed_held = lease.check().is_ok();
    match (lease.release().await, outcome) {
        // The ticket was removed since the last renewal, so the command may have had company.
        (Err(error), Ok(exit)) if error.kind() == ErrorKind::LeaseLost && believed_held => {
            let message = format!("{error}; the command had exited with {}", exit.code());
            Err(Failure::new(Exit::LEASE_LOST, message))
        }
        (Err(error), Ok(exit)) => {
            output::warn(format_args!(
                "the command has ended, but the release failed: {error}"
            ));
            Ok(exit)
        }
        (_, outcome) => outcome,
    }
}
