//! An idempotency key has one answer, and its work runs again only until there is one.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Rule, Upsets, Violation, spans};
use crate::history::{Answer, Call, Note, Op, Time};

struct Attempt<'a> {
    call: &'a Call,
    began: Time,
    token: u64,
    is_takeover: bool,
}

fn attempt(call: &Call) -> Option<Attempt<'_>> {
    call.notes.iter().find_map(|(began, note)| match *note {
        Note::Attempt { token, is_takeover } => Some(Attempt {
            call,
            began: *began,
            token,
            is_takeover,
        }),
        _ => None,
    })
}

fn worked(call: &Call, succeeded: bool) -> bool {
    call.noted(|note| *note == Note::Worked { succeeded })
        .is_some()
}

/// Answers have an expiry, so any policy of eviction can lose them.
pub(super) fn keys(calls: &[&Call], upsets: &Upsets) -> Vec<Violation> {
    let mut keys: BTreeMap<u64, Vec<&Call>> = BTreeMap::new();
    for &call in calls {
        if let Op::Idempotent(key) = call.op {
            keys.entry(key).or_default().push(call);
        }
    }
    keys.retain(|_, calls| !spans(calls, &upsets.losses) && !spans(calls, &upsets.evictions));
    let judge = |calls: Vec<&Call>| {
        [
            answers(&calls, &upsets.failovers),
            attempts(&calls, &upsets.lapses),
        ]
        .concat()
    };
    keys.into_values().flat_map(judge).collect()
}

/// An answer that is only read around a failover may be one that no replica had.
fn answers(calls: &[&Call], failovers: &[RangeInclusive<Time>]) -> Vec<Violation> {
    let counts =
        |call: &Call| attempt(call).is_some() || !failovers.iter().any(|time| call.meets(time));
    let answered = calls.iter().filter_map(|call| match call.outcome {
        Ok(Answer::Version(answer)) if counts(call) => Some((*call, answer.writer)),
        _ => None,
    });
    let answered: Vec<_> = answered.collect();
    let Some(&(first, runner)) = answered.iter().min_by_key(|(call, _)| call.ended) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let mut broken =
        |what: &str, call| found.push(Violation::new(Rule::Idempotent, what, [first, call]));
    match calls.iter().find(|call| call.id == runner) {
        Some(runner) if worked(runner, true) && !runner.failed() => {}
        runner => broken(
            "the answer comes from work that did not succeed",
            runner.unwrap_or(&first),
        ),
    }
    for &(call, _) in answered.iter().filter(|(_, other)| *other != runner) {
        broken("a key gave two answers", call);
    }
    for &call in calls
        .iter()
        .filter(|call| call.began > first.ended && attempt(call).is_some())
    {
        broken("the work ran for a key that had its answer", call);
    }
    found
}

/// Attempts take turns, with growing tokens, and each knows if an earlier one may have had effects.
fn attempts(calls: &[&Call], lapses: &[RangeInclusive<Time>]) -> Vec<Violation> {
    let mut valid: Vec<_> = calls.iter().filter_map(|call| attempt(call)).collect();
    valid.retain(|one| one.call.held_until() >= one.began);
    valid.sort_by_key(|one| one.token);
    let broken = |[first, next]: &[Attempt; 2]| {
        let may_overlap = spans(&[first.call, next.call], lapses);
        // A failure is remembered for a minute, which a step of the store's clock can end. The token
        // after it then comes from its runner's clock alone, and may be the smaller one.
        let was_forgotten = may_overlap
            && next.began < first.began
            && !next.is_takeover
            && worked(next.call, false);
        let what = if first.token == next.token {
            "two attempts had the same token"
        } else if was_forgotten {
            return None;
        } else if first.call.held_until() > next.began && !may_overlap {
            "an attempt was valid after one with a greater token had begun"
        } else if !next.is_takeover && (first.is_takeover || !worked(first.call, false)) {
            "an attempt was not told that it took over"
        } else {
            return None;
        };
        Some(Violation::new(
            Rule::Idempotent,
            what,
            [first.call, next.call],
        ))
    };
    valid.array_windows().filter_map(broken).collect()
}

#[cfg(test)]
mod tests {
    use super::super::examples::*;
    use super::*;

    const BAD: [Rule; 1] = [Rule::Idempotent];

    fn replay(id: u32, runner: u32) -> Call {
        Call {
            op: Op::Idempotent(1),
            ..read(id, u64::from(id) * 10..u64::from(id) * 10 + 5, (1, runner))
        }
    }

    fn run(id: u32, is_takeover: bool, succeeded: bool, valid_until: u64) -> Call {
        let attempt = Note::Attempt {
            token: id.into(),
            is_takeover,
        };
        noting(
            replay(id, id),
            &[
                attempt,
                Note::ValidUntil(Time(valid_until)),
                Note::Worked { succeeded },
            ],
        )
    }

    fn judged(calls: &[Call]) -> Vec<Rule> {
        judge(|calls| keys(calls, &Upsets::default()), calls)
    }

    #[test]
    fn a_second_answer_a_second_run_or_a_failed_ones_answer_is_caught() {
        let first = run(1, false, true, 12);
        assert_eq!(judged(&[first.clone(), replay(2, 1)]), []);
        assert_eq!(judged(&[first.clone(), replay(2, 3)]), BAD);
        assert_eq!(
            judged(&[first.clone(), unknown(run(2, true, true, 22))]),
            BAD
        );
        assert_eq!(judged(&[failed(first), replay(2, 1)]), BAD);
    }

    #[test]
    fn attempts_that_overlap_or_hide_a_takeover_are_caught() {
        let after = |succeeded, until, is_takeover| {
            judged(&[
                unknown(run(1, false, succeeded, until)),
                run(2, is_takeover, true, 22),
            ])
        };
        assert_eq!(after(true, 12, true), []);
        assert_eq!(after(false, 12, false), []);
        assert_eq!(after(true, 12, false), BAD);
        assert_eq!(after(true, 21, true), BAD);
    }

    #[test]
    fn a_token_may_go_back_only_after_a_failure_that_the_store_has_forgotten() {
        let with = |succeeded, lapses: Option<_>| {
            let mut earlier = unknown(run(1, false, succeeded, 12));
            earlier.notes[0].1 = Note::Attempt {
                token: 9,
                is_takeover: false,
            };
            let upsets = Upsets {
                lapses: Vec::from_iter(lapses),
                ..Upsets::default()
            };
            judge(
                |calls| keys(calls, &upsets),
                &[earlier, run(2, false, true, 22)],
            )
        };
        let step = Some(Time(17)..=Time(17));
        assert_eq!(with(false, step.clone()), []);
        assert_eq!(with(true, step), BAD);
        assert_eq!(with(false, None), BAD);
    }
}
