//! A counter that is read in one fenced update and overwritten in another. Only the fence keeps a
//! holder that stalls in between from undoing its successor's work.

use leasehold::{Change, Json};

use super::Worker;
use super::locks::Hold;
use super::register::home;
use crate::history::{Answer, Note, Op, Version};

pub(super) async fn increment(worker: &mut Worker<'_>) {
    let Some(hold) = Hold::guard(worker).await else {
        return;
    };
    let (client, key) = (home(worker), worker.workload.key());
    hold.around(worker, async |worker, Hold { lease, work, .. }| {
        worker
            .call(
                Op::Increment {
                    token: lease.token(),
                },
                async |call| {
                    let read = |stored: Option<Json<Version>>| {
                        (Change::<Json<Version>>::Keep, stored.unwrap_or_default().0)
                    };
                    let (_, seen) = client.update(&key, read).fenced(lease).await?;
                    call.note(Note::Saw(seen));
                    tokio::time::sleep(*work).await;
                    let next = seen.next(call.id);
                    client
                        .update(&key, move |_: Option<Json<Version>>| Json(next))
                        .fenced(lease)
                        .await?;
                    Ok(Answer::Done)
                },
            )
            .await;
    })
    .await;
}
