//! Registers and counters whose every value names its writer.
//!
//! Each write names the version that it replaces, so the order of the writes is known and need not
//! be searched for. The history is linearizable exactly if the writes that took effect form one
//! chain, and that chain agrees with the order of the calls in time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::{Rule, Violation, backwards};
use crate::history::{Answer, Call, Op, Time, Version};
use crate::workload::Workload;

fn token(call: &Call) -> Option<u64> {
    if let Op::Increment { token } = call.op {
        Some(token)
    } else {
        None
    }
}

/// What the call has written, if it took effect. Only the last run of an update counts.
fn written(call: &Call) -> Option<Version> {
    Some(call.last_saw()?.next(call.id))
}

pub(super) fn chain(calls: &[&Call]) -> Vec<Violation> {
    let by_id: HashMap<_, _> = calls.iter().map(|call| (call.id, *call)).collect();
    let mut found = Vec::new();
    let mut broken = |rule, what: &str, calls: &[&Call]| {
        found.push(Violation::new(rule, what, calls.iter().copied()))
    };
    // The write of count n stands at 2n, and a read of it at 2n + 1.
    let mut positions = Vec::new();
    // Versions that have existed, each with the call that proves it.
    let mut proven = Vec::new();
    for &call in calls {
        match call.outcome {
            Ok(Answer::Version(version)) => {
                positions.push((call, 2 * version.count + 1));
                proven.push((version, call));
            }
            Ok(Answer::Done) => match written(call) {
                Some(version) => proven.push((version, call)),
                None => broken(
                    Rule::Linearizable,
                    "an update that never ran was acknowledged",
                    &[call],
                ),
            },
            _ => {}
        }
    }

    // A fenced read shuts earlier holders out, unless it is in a transaction that may roll back.
    let mut last_readers: HashMap<Version, &Call> = HashMap::new();
    for &call in calls.iter().filter(|call| call.workload != Workload::Table) {
        if let Some(version) = call.last_saw() {
            let last = last_readers.entry(version).or_insert(call);
            *last = std::cmp::max_by_key(*last, call, |call| token(call));
        }
    }

    let mut writers = BTreeMap::new();
    let mut followed = HashSet::from([Version::default()]);
    while let Some((version, witness)) = proven.pop() {
        if !followed.insert(version) {
            continue;
        }
        let Some(&writer) = by_id.get(&version.writer) else {
            broken(
                Rule::Linearizable,
                "a value was seen that no call had written",
                &[witness],
            );
            continue;
        };
        let Some(replaced) = writer
            .last_saw()
            .filter(|_| written(writer) == Some(version))
        else {
            broken(
                Rule::Linearizable,
                "a run of an update took effect that was not its last",
                &[writer, witness],
            );
            continue;
        };
        if writer.failed() {
            broken(
                Rule::Linearizable,
                "a call that failed took effect",
                &[writer, witness],
            );
        }
        if let Some(rival) = writers.insert(version.count, writer) {
            broken(
                Rule::Linearizable,
                "two writes made the same count, so one was lost",
                &[rival, writer],
            );
        }
        if let Some(&before) = by_id.get(&replaced.writer)
            && token(before) > token(writer)
        {
            broken(
                Rule::Fence,
                "a holder wrote after a later holder",
                &[before, writer],
            );
        }
        if let Some(&reader) = last_readers.get(&replaced)
            && token(reader) > token(writer)
        {
            broken(
                Rule::Fence,
                "a holder wrote after a later holder had read",
                &[reader, writer],
            );
        }
        positions.push((writer, 2 * version.count));
        proven.push((replaced, writer));
    }
    for pair in backwards(positions) {
        broken(
            Rule::Linearizable,
            "a call stands before one that had ended when it began",
            &pair,
        );
    }
    found
}

/// With no fence, a write that outlasts its lease may undo anything. But an increment that is
/// within its lease sees the last such increment, or else one of those late writes.
pub(super) fn unfenced(calls: &[&Call], losses: &[RangeInclusive<Time>]) -> Vec<Violation> {
    let is_protected = |call: &&Call| call.outcome == Ok(Answer::Done);
    let mut protected: Vec<_> = calls.iter().copied().filter(is_protected).collect();
    protected.sort_by_key(|call| call.began);
    let writers: HashSet<_> = protected.iter().map(|call| call.id).collect();
    // Two holders may run until the longest lease that the store forgot has ended.
    let near_loss = |call: &Call| {
        losses
            .iter()
            .any(|loss| call.meets(&(*loss.start()..=*loss.end() + crate::plan::LEASE)))
    };
    let is_lost = |[first, next]: &&[&Call; 2]| {
        let saw = next.last_saw().unwrap_or_default();
        let saw_late_write = saw.count > 0 && !writers.contains(&saw.writer);
        Some(saw) != written(first) && !saw_late_write && !near_loss(first) && !near_loss(next)
    };
    let what = "an update was lost although both holders had a valid lease";
    protected
        .array_windows()
        .filter(is_lost)
        .map(|pair| Violation::new(Rule::Exclusion, what, *pair))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::examples::*;
    use super::*;
    use crate::history::Note;

    const BAD: [Rule; 1] = [Rule::Linearizable];

    #[test]
    fn an_unknown_write_may_apply_late_or_never() {
        let first = increment(1, 0..1, (0, 0));
        let open = unknown(increment(2, 2..3, (1, 1)));
        assert_eq!(
            judge(
                chain,
                &[
                    first.clone(),
                    open.clone(),
                    read(3, 4..5, (1, 1)),
                    read(4, 6..7, (2, 2))
                ]
            ),
            []
        );
        assert_eq!(judge(chain, &[first, open, increment(3, 4..5, (1, 1))]), []);
    }

    #[test]
    fn a_lost_update_is_caught() {
        assert_eq!(
            judge(
                chain,
                &[increment(1, 0..5, (0, 0)), increment(2, 1..4, (0, 0))]
            ),
            BAD
        );
        let lost_unknown = [
            unknown(increment(1, 0..5, (0, 0))),
            read(2, 1..2, (1, 1)),
            increment(3, 0..6, (0, 0)),
        ];
        assert_eq!(judge(chain, &lost_unknown), BAD);
    }

    #[test]
    fn an_update_that_applied_twice_is_caught() {
        let mut twice = increment(1, 0..5, (0, 0));
        twice
            .notes
            .push((Time(3), Note::Saw(written(&twice).unwrap())));
        assert_eq!(judge(chain, &[twice]), BAD);
    }

    #[test]
    fn a_failed_write_that_applied_is_caught() {
        assert_eq!(
            judge(
                chain,
                &[failed(increment(1, 0..1, (0, 0))), read(2, 2..3, (1, 1))]
            ),
            BAD
        );
    }

    #[test]
    fn a_read_from_the_past_the_future_or_nowhere_is_caught() {
        assert_eq!(
            judge(chain, &[increment(1, 0..1, (0, 0)), read(2, 2..3, (0, 0))]),
            BAD
        );
        assert_eq!(
            judge(
                chain,
                &[read(2, 0..1, (1, 1)), unknown(increment(1, 2..3, (0, 0)))]
            ),
            BAD
        );
        assert_eq!(judge(chain, &[read(2, 0..1, (1, 9))]), BAD);
    }

    #[test]
    fn a_write_after_a_later_holders_is_caught() {
        let with = |token, call| Call {
            op: Op::Increment { token },
            ..call
        };
        assert_eq!(
            judge(
                chain,
                &[
                    with(8, increment(1, 0..1, (0, 0))),
                    with(7, increment(2, 2..3, (1, 1)))
                ]
            ),
            [Rule::Fence]
        );
    }

    #[test]
    fn a_write_after_a_later_holders_read_is_caught() {
        let with = |token, call| Call {
            op: Op::Increment { token },
            ..call
        };
        let beside = |token| {
            judge(
                chain,
                &[
                    with(7, increment(1, 0..5, (0, 0))),
                    with(token, failed(increment(2, 1..2, (0, 0)))),
                ],
            )
        };
        assert_eq!(beside(6), []);
        assert_eq!(beside(8), [Rule::Fence]);
    }

    #[test]
    fn an_acknowledged_update_that_never_ran_is_caught() {
        let idle = call(1, 0..1, Op::Increment { token: 0 }, Answer::Done);
        assert_eq!(judge(chain, &[idle]), BAD);
    }

    #[test]
    fn only_a_late_write_may_undo_an_unfenced_increment() {
        let checker = |calls: &[&Call]| unfenced(calls, &[]);
        let (first, late) = (
            increment(1, 2..3, (0, 0)),
            unknown(increment(2, 0..4, (0, 0))),
        );
        assert_eq!(
            judge(
                checker,
                &[first.clone(), late.clone(), increment(3, 5..6, (1, 2))]
            ),
            []
        );
        assert_eq!(
            judge(checker, &[first, late, increment(3, 5..6, (0, 0))]),
            [Rule::Exclusion]
        );
    }
}
