//! A slot runs at most once, and is not skipped for no reason.

use std::collections::BTreeMap;

use super::{Rule, Violation};
use crate::history::{Answer, Call, Miss, Op};

pub(super) fn slots(calls: &[&Call]) -> Vec<Violation> {
    let mut slots: BTreeMap<u64, Vec<&Call>> = BTreeMap::new();
    for &call in calls {
        if let Op::Once(slot) = call.op {
            slots.entry(slot).or_default().push(call);
        }
    }
    let ran = |call: &&Call| matches!(call.outcome, Ok(Answer::Granted(_)));
    // A start that is taken back has shown as running for a moment, and its error says so.
    let may_have_shown = |call: &&Call| match &call.outcome {
        Ok(_) => ran(call),
        Err(Miss::Failed(why)) => why.contains("did not run here"),
        Err(_) => !call.failed(),
    };
    let mut found = Vec::new();
    for (slot, calls) in slots {
        let runs: Vec<_> = calls.iter().copied().filter(ran).collect();
        if runs.len() > 1 {
            found.push(Violation::new(
                Rule::Once,
                format!("slot {slot} ran more than once"),
                runs,
            ));
        }
        let first_run = calls
            .iter()
            .copied()
            .filter(may_have_shown)
            .map(|call| call.began)
            .min();
        let is_misled = |call: &&Call| {
            call.outcome == Ok(Answer::TurnedAway)
                && first_run.is_none_or(|began| began > call.ended)
        };
        if calls.iter().any(is_misled) {
            found.push(Violation::new(
                Rule::Once,
                format!("slot {slot} was said to be another's, and was nobody's"),
                calls,
            ));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::super::examples::*;
    use super::*;

    #[test]
    fn a_slot_that_runs_twice_or_is_wrongly_skipped_is_caught() {
        let run = |id, slot| call(id, 0..1, Op::Once(slot), Answer::Granted(vec![id.into()]));
        let skip = call(9, 2..3, Op::Once(1), Answer::TurnedAway);
        assert_eq!(judge(slots, &[run(1, 1), run(2, 2), skip.clone()]), []);
        assert_eq!(judge(slots, &[unknown(run(1, 1)), skip.clone()]), []);
        let withdrawn = Call {
            outcome: Err(Miss::Failed("slot 1 did not run here".into())),
            ..run(1, 1)
        };
        assert_eq!(judge(slots, &[withdrawn, skip.clone()]), []);
        assert_eq!(judge(slots, &[run(1, 1), run(2, 1)]), [Rule::Once]);
        assert_eq!(judge(slots, &[failed(run(1, 1)), skip]), [Rule::Once]);
    }
}
