//! Whoever asks is told the true leader. That terms never overlap is checked with the other leases.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Rule, Violation};
use crate::history::{Answer, Call, Note, Op, Time};

/// A term that meets one of the `lapses` may be unknown to the store.
pub(super) fn leaders(calls: &[&Call], lapses: &[RangeInclusive<Time>]) -> Vec<Violation> {
    let stands = calls
        .iter()
        .filter(|call| matches!(call.op, Op::Acquire { .. }));
    let stands: HashMap<_, _> = stands.map(|call| (call.id, *call)).collect();
    let token = |stand: &Call| match &stand.outcome {
        Ok(Answer::Granted(tokens)) => tokens.first().copied(),
        _ => None,
    };
    let is_sure =
        |stand: &&Call| token(stand).is_some() && !lapses.iter().any(|lapse| stand.meets(lapse));
    let terms = stands.values().copied().filter(is_sure);
    let terms: Vec<_> = terms.map(|stand| (stand, stand.held_until())).collect();
    let mut found = Vec::new();
    for &read in calls {
        let Ok(Answer::Leader(told)) = read.outcome else {
            continue;
        };
        if told
            .is_some_and(|(_, id, _)| stands.get(&id).is_none_or(|stand| stand.began > read.ended))
        {
            found.push(Violation::new(
                Rule::Leader,
                "a leader was named that had not stood",
                [read],
            ));
        }
        let lasted =
            |(stand, until): &&(&Call, Time)| stand.ended < read.began && read.ended < *until;
        for &(stand, _) in terms.iter().filter(lasted) {
            let had_changed = stand
                .noted(|note| *note == Note::ValueChanged)
                .is_some_and(|at| at < read.began);
            let is_right = told.is_some_and(|(its_token, id, is_second)| {
                (Some(its_token), id) == (token(stand), stand.id) && (is_second || !had_changed)
            });
            if !is_right {
                let what = "the answer is not the leader of that time, with its token and value";
                found.push(Violation::new(Rule::Leader, what, [stand, read]));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::super::examples::*;
    use super::*;
    use crate::history::{CallId, Mode};

    #[test]
    fn a_wrong_leader_token_or_value_is_caught() {
        let told = |at, leader: Option<(u64, u32, bool)>| {
            let term = noting(hold(1, Mode::Exclusive, 10..20, 7), &[Note::ValueChanged]);
            let leader = leader.map(|(token, id, is_second)| (token, CallId(0, id), is_second));
            judge(
                |calls| leaders(calls, &[]),
                &[
                    term,
                    call(2, at..at + 1, Op::Leader, Answer::Leader(leader)),
                ],
            )
        };
        assert_eq!(told(12, Some((7, 1, true))), []);
        assert_eq!(told(21, None), []);
        for wrong in [
            None,
            Some((6, 1, true)),
            Some((7, 1, false)),
            Some((7, 3, true)),
        ] {
            assert_eq!(told(12, wrong), [Rule::Leader]);
        }
        assert_eq!(told(1, Some((7, 1, false))), [Rule::Leader]);
    }
}
