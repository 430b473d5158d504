//! An update whose closure awaits. It runs in its caller's task, and holds up no other caller.

use super::draft::Draft;
use super::fence::{Fence, Fences, Standing};
use super::request::Plan;
use super::retry::{Ending, Retry};
use super::{Decision, Value};
use crate::Result;

pub(super) async fn update<T, D, F>(plan: Plan, mut change: impl FnMut(Option<T>) -> F) -> Result<D>
where
    T: Value,
    D: Decision<T>,
    F: Future<Output = D>,
{
    let Plan {
        client,
        store,
        key,
        fence,
        budget,
    } = plan;
    let fence: Option<&Fence> = fence.as_ref();
    let mut retry = Retry::new(&client, &key, budget);
    loop {
        let times = retry.begin().await?;
        let ending = async {
            let (stored, mut attempt) = store.clone().begin(&key, fence.is_some(), times).await?;
            if let Some(fence) = fence {
                let mut fences = Fences::parse(stored.fences.as_deref())?;
                if fences.standing(fence)? == Standing::Newer {
                    fences.raise(fence, &mut *attempt)?;
                    let committed = retry.commit(&mut *attempt).await;
                    return Ok(
                        Ending::FenceRaised.or_conflict(committed.map_err(crate::Error::harmless)?)
                    );
                }
            }
            let mut draft = Draft::new(stored.value);
            let old = draft.value()?;
            let decision = draft.apply(retry.run(change(old)).await?)?;
            draft.stage(&mut *attempt)?;
            retry.pace.turns.committing(false);
            let committed = retry.commit(&mut *attempt).await?;
            Ok(Ending::Committed(decision).or_conflict(committed))
        }
        .await;
        if let Some(decision) = retry.end(ending).await? {
            return Ok(decision);
        }
    }
}
