//! Money and counters are conserved.

use std::cmp::Reverse;

use super::{Rule, Violation, backwards};
use crate::history::{Answer, Call, Op};
use crate::workload::bank::{ACCOUNTS, OPENING_BALANCE};

pub(super) fn money(calls: &[&Call]) -> Vec<Violation> {
    let total = OPENING_BALANCE * ACCOUNTS as i64;
    let is_wrong = |call: &&&Call| match &call.outcome {
        Ok(Answer::Balances(balances)) => {
            balances.iter().sum::<i64>() != total || balances.iter().any(|balance| *balance < 0)
        }
        _ => false,
    };
    let what = format!("the balances do not share out {total}");
    calls
        .iter()
        .filter(is_wrong)
        .map(|call| Violation::new(Rule::Conservation, &what, [*call]))
        .collect()
}

/// Each unit goes to one take. A unit that no acknowledged take got needs an unknown take of its
/// own, which had begun by the time the unit was seen to be gone.
pub(super) fn takes(calls: &[&Call], initial: u64) -> Vec<Violation> {
    let is_open = |call: &&&Call| call.op == Op::Take && call.outcome.is_err() && !call.failed();
    let mut open: Vec<_> = calls
        .iter()
        .filter(is_open)
        .map(|call| call.began)
        .collect();
    open.sort();
    // A take stands before those who only see the count that it left.
    let position = |call: &Call| match call.outcome {
        Ok(Answer::Left(left)) => Some((Reverse(left), call.op == Op::Read)),
        Ok(Answer::TurnedAway) => Some((Reverse(0), true)),
        _ => None,
    };
    let mut seen: Vec<_> = calls
        .iter()
        .filter_map(|call| Some((*call, position(call)?)))
        .collect();
    seen.sort_by_key(|(call, position)| (*position, call.ended));

    let mut found = Vec::new();
    let (mut count, mut explained, mut before) = (initial, 0, None);
    for &(call, (Reverse(left), only_looks)) in &seen {
        let mut broken = |what| {
            found.push(Violation::new(
                Rule::Conservation,
                what,
                before.into_iter().chain([call]),
            ))
        };
        match count.checked_sub(left + u64::from(!only_looks)) {
            None => broken("a unit was given out twice".to_owned()),
            Some(gap)
                if explained + gap > open.partition_point(|began| *began < call.ended) as u64 =>
            {
                broken(format!("{gap} units went to no take"));
            }
            Some(gap) => explained += gap,
        }
        (count, before) = (left, Some(call));
    }
    let rose = |pair| Violation::new(Rule::Conservation, "the count rose", pair);
    found.extend(backwards(seen).into_iter().map(rose));
    found
}

#[cfg(test)]
mod tests {
    use super::super::examples::*;
    use super::*;

    const BAD: [Rule; 1] = [Rule::Conservation];

    fn take(id: u32, left: u64) -> Call {
        call(
            id,
            u64::from(id) * 2..u64::from(id) * 2 + 1,
            Op::Take,
            Answer::Left(left),
        )
    }

    fn of_three(calls: &[Call]) -> Vec<Rule> {
        judge(|calls| takes(calls, 3), calls)
    }

    #[test]
    fn money_that_is_made_or_overdrawn_is_caught() {
        let audit = |balances: [i64; 4]| {
            judge(
                money,
                &[call(
                    1,
                    0..1,
                    Op::Balances,
                    Answer::Balances(balances.into()),
                )],
            )
        };
        assert_eq!(audit([0, 200, 100, 100]), []);
        assert_eq!(audit([1, 200, 100, 100]), BAD);
        assert_eq!(audit([-1, 201, 100, 100]), BAD);
    }

    #[test]
    fn a_missing_unit_needs_an_earlier_unknown_take() {
        assert_eq!(of_three(&[take(1, 2), unknown(take(2, 0)), take(3, 0)]), []);
        assert_eq!(of_three(&[take(1, 2), take(3, 0)]), BAD);
        assert_eq!(of_three(&[take(1, 2), failed(take(2, 0)), take(3, 0)]), BAD);
        assert_eq!(
            of_three(&[take(1, 2), take(3, 0), unknown(take(4, 0))]),
            BAD
        );
    }

    #[test]
    fn a_unit_that_is_given_twice_or_comes_back_is_caught() {
        assert_eq!(of_three(&[take(1, 2), take(2, 2)]), BAD);
        assert_eq!(
            of_three(&[
                take(1, 2),
                Call {
                    op: Op::Read,
                    ..take(2, 3)
                }
            ]),
            BAD
        );
    }

    #[test]
    fn sold_out_is_true_only_at_zero() {
        let sold_out = Call {
            outcome: Ok(Answer::TurnedAway),
            ..take(4, 0)
        };
        assert_eq!(
            of_three(&[take(1, 2), take(2, 1), take(3, 0), sold_out.clone()]),
            []
        );
        assert_eq!(of_three(&[take(1, 2), take(2, 1), sold_out]), BAD);
    }
}
