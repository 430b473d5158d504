//! The checkers. Each is a pure function from a history to what is wrong with it.

mod contests;
mod counts;
mod election;
#[cfg(test)]
mod examples;
mod health;
mod idempotent;
mod leases;
mod life;
mod once;
mod orders;
mod register;
mod sale;
mod upsets;
mod versions;

use std::collections::BTreeMap;

pub use self::contests::{Contest, contests};
use self::counts::Start;
pub use self::health::{stalled, trends};
use self::upsets::{Upsets, is_behind_after_a_lapse, spans, stretches};
use crate::history::{Call, History, Op, Version};
use crate::plan::Plan;
use crate::workload::{Workload, counter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// Valid leases never overlap, and permits are never exceeded.
    Exclusion,
    TokensGrow,
    /// No write of an overtaken holder lands.
    Fence,
    /// No update is lost or applied twice, and no read is stale.
    Linearizable,
    /// Money and stock are conserved.
    Conservation,
    /// Each acknowledged order exists once, and only moves forward.
    Orders,
    /// A slot runs at most once, or with standbys until a run has ended.
    Once,
    /// Whoever asks is told the true leader.
    Leader,
    /// A key has one answer, and its attempts take turns.
    Idempotent,
    /// Work resumes after each fault, and enough of it succeeds.
    Progress,
    NothingLeft,
    /// No panic, and no error that the faults do not explain.
    NoSurprise,
    Flat,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    pub what: String,
    /// The few calls that show it.
    pub calls: Vec<Call>,
}

impl Violation {
    fn new<'a>(
        rule: Rule,
        what: impl Into<String>,
        calls: impl IntoIterator<Item = &'a Call>,
    ) -> Self {
        let mut calls: Vec<_> = calls.into_iter().cloned().collect();
        calls.sort_by_key(|call| call.began);
        Self {
            rule,
            what: what.into(),
            calls,
        }
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// Overlaps across a fault for which the store's row says "fence".
    pub allowed_overlaps: usize,
}

/// Holds a history to the row of its store.
pub fn check(history: &History, plan: Plan, worked_s: u64) -> Verdict {
    let upsets = Upsets::of(history, plan);
    let meets_lapse = |call: &Call| upsets.lapses.iter().any(|lapse| call.meets(lapse));

    let all: Vec<_> = history.calls.values().collect();
    let (allowed, mut found): (Vec<_>, Vec<_>) = leases::exclusion(&all)
        .into_iter()
        .partition(|overlap| overlap.calls.iter().any(meets_lapse));
    let tokens = leases::tokens(&all, &upsets.lapses).into_iter();
    found.extend(tokens.filter(|pair| !is_behind_after_a_lapse(&pair.calls, history, &upsets)));
    found.extend(leases::releases(&all, &upsets.lost_tickets));

    let mut keys: BTreeMap<_, Vec<&Call>> = BTreeMap::new();
    let has_more_to_check = |call: &&Call| {
        !matches!(call.op, Op::Acquire { .. }) || call.workload == Workload::Election
    };
    for call in all.into_iter().filter(has_more_to_check) {
        keys.entry((call.workload, call.key))
            .or_default()
            .push(call);
    }
    for ((workload, _), calls) in keys {
        found.extend(throughout(plan, workload, &calls, &upsets));
        let (losses, failovers) = match workload {
            // The data is elsewhere, so these hold whatever the store forgets.
            Workload::Vault | Workload::NoFence => (&[][..], &[][..]),
            _ => (&upsets.losses[..], &upsets.failovers[..]),
        };
        for (index, stretch) in stretches(&calls, losses, failovers).enumerate() {
            let stretch: Vec<_> = stretch.iter().map(AsRef::as_ref).collect();
            found.extend(within_stretch(
                plan,
                workload,
                &stretch,
                index == 0,
                &upsets,
            ));
        }
    }

    let first_loss = upsets.losses.iter().map(|loss| *loss.start()).min();
    found.extend(health::surprises(history, first_loss));
    found.extend(health::progress(history, plan, worked_s));
    found.extend(health::leftovers(history));
    if plan.steady {
        found.extend(health::growth(history));
    }
    Verdict {
        violations: found,
        allowed_overlaps: allowed.len(),
    }
}

/// What holds even across a loss of data.
fn throughout(plan: Plan, workload: Workload, calls: &[&Call], upsets: &Upsets) -> Vec<Violation> {
    match workload {
        Workload::Mutex => versions::unfenced(calls, &upsets.lapses),
        Workload::Bank | Workload::SharedWatch => {
            // Each account is a key, and its money goes with it.
            let is_whole = |call: &&Call| {
                (upsets.partial_losses.iter()).all(|loss| call.ended < *loss.start())
            };
            counts::money(&Vec::from_iter(calls.iter().copied().filter(is_whole)))
        }
        Workload::Sale | Workload::PlainSale if plan.steady => sale::levels(calls),
        Workload::Sale | Workload::PlainSale => {
            [sale::levels(calls), sale::books(calls), sale::feed(calls)].concat()
        }
        Workload::Election => election::leaders(calls, &upsets.lost_tickets),
        Workload::Idempotent => idempotent::keys(calls, upsets),
        Workload::SaleLife if !spans(calls, &upsets.losses) => life::stages(calls),
        _ => Vec::new(),
    }
}

/// What holds from one loss of data to the next. Only in the first stretch is it known what the
/// data was at the start.
fn within_stretch(
    plan: Plan,
    workload: Workload,
    calls: &[&Call],
    is_first: bool,
    upsets: &Upsets,
) -> Vec<Violation> {
    use Workload::*;
    let over = |call: &Call| upsets.over(call);
    match workload {
        Register | ManyKeys | Rows | Bank | Fenced | Vault | Table | NoFence | SharedWatch => {
            let start = is_first.then(Version::default);
            let mut found = if is_first {
                versions::chain(calls)
            } else {
                Vec::new()
            };
            if found.is_empty() {
                found = register::in_order(calls, start);
            }
            // The search needs moments at which no call is under way.
            if found.is_empty() && !plan.unthrottled {
                found = register::linearizable(calls, start);
            }
            found
        }
        Tickets | Seats | ResentDecr if is_first => {
            counts::takes(calls, Start::Known(counter::initial(workload)), over)
        }
        Tickets => counts::takes(calls, Start::Refilled(counter::initial(workload)), over),
        Once => once::slots(calls),
        Standby => once::standbys(calls),
        Sale | PlainSale if !plan.steady => [
            orders::orders(calls, &upsets.clock_steps),
            sale::refunds(calls),
        ]
        .concat(),
        _ => Vec::new(),
    }
}

/// Pairs of calls whose positions go backwards, although the first had taken effect before the
/// second began.
fn backwards<P: Ord + Copy>(mut calls: Vec<(&Call, P)>) -> Vec<[&Call; 2]> {
    let mut by_end = calls.clone();
    by_end.sort_by_key(|(call, _)| call.settled());
    calls.sort_by_key(|(call, _)| call.began);
    let mut by_end = by_end.into_iter().peekable();
    let mut furthest: Option<(&Call, P)> = None;
    let mut pairs = Vec::new();
    for (call, position) in calls {
        while let Some(earlier) = by_end.next_if(|(earlier, _)| earlier.settled() < call.began) {
            furthest = furthest
                .filter(|(_, reached)| *reached > earlier.1)
                .or(Some(earlier));
        }
        if let Some((earlier, reached)) = furthest
            && reached > position
        {
            pairs.push([earlier, call]);
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::examples::*;
    use super::*;
    use crate::faults::Fault;
    use crate::history::{Answer, Effect, Mode, Struck, Time};
    use crate::plan::Subject;

    /// The broken rules of safety, if a fault with this effect lasted from 20 to 30.
    fn broken(calls: &[Call], subject: Subject, seed: u64, effect: Effect) -> Vec<Rule> {
        let mut history = history(calls);
        let during = Time(20)..=Time(30);
        history.faults.push(Struck {
            fault: Fault::Failover,
            target: String::new(),
            during,
            effect,
        });
        let mut found = rules(check(&history, Plan::new(subject, seed), 0).violations);
        found.retain(|rule| *rule != Rule::Progress);
        found
    }

    #[test]
    fn an_overlap_is_allowed_only_across_a_loss_that_the_row_admits() {
        let across = [
            hold(1, Mode::Exclusive, 10..40, 1),
            hold(2, Mode::Exclusive, 35..50, 2),
        ];
        assert_eq!(broken(&across, Subject::Sentinel, 0, Effect::Failover), []);
        assert_eq!(broken(&across, Subject::Redis, 0, Effect::Wipe), []);
        assert_eq!(
            broken(&across, Subject::Sentinel, 1, Effect::Failover),
            [Rule::Exclusion]
        );
        assert_eq!(
            broken(&across, Subject::Redlock, 0, Effect::Wipe),
            [Rule::Exclusion]
        );
        assert_eq!(
            broken(&across, Subject::Redis, 0, Effect::None),
            [Rule::Exclusion]
        );
        let after = [
            hold(1, Mode::Exclusive, 32..40, 1),
            hold(2, Mode::Exclusive, 35..50, 2),
        ];
        assert_eq!(
            broken(&after, Subject::Redis, 0, Effect::Wipe),
            [Rule::Exclusion]
        );
    }

    #[test]
    fn a_clock_or_an_eviction_of_locks_may_end_leases_and_loses_no_write() {
        let across = [
            hold(1, Mode::Exclusive, 10..40, 1),
            hold(2, Mode::Exclusive, 35..50, 2),
        ];
        let lost = [increment(1, 1..2, (0, 0)), read(2, 40..41, (0, 0))];
        for (effect, overlap, loss) in [
            (
                Effect::ClockBack,
                &[Rule::Exclusion][..],
                &[Rule::Linearizable][..],
            ),
            (Effect::ClockForward, &[], &[Rule::Linearizable]),
            (Effect::ExpiringKeysEvicted, &[], &[Rule::Linearizable]),
            (Effect::AnyKeyEvicted, &[], &[]),
        ] {
            assert_eq!(broken(&across, Subject::Redis, 1, effect), overlap);
            assert_eq!(broken(&lost, Subject::Redis, 1, effect), loss);
        }
        assert_eq!(
            broken(&lost, Subject::PostgresPair, 1, Effect::Failover),
            [Rule::Linearizable]
        );
        assert_eq!(
            broken(&lost, Subject::PostgresPair, 2, Effect::Failover),
            []
        );
    }

    #[test]
    fn the_data_is_judged_again_after_a_loss() {
        let register = |last| {
            [
                increment(1, 1..2, (0, 0)),
                increment(2, 40..41, (0, 0)),
                read(3, 42..43, last),
            ]
        };
        let after_wipe = |calls: &[Call]| broken(calls, Subject::Redis, 2, Effect::Wipe);
        assert_eq!(after_wipe(&register((1, 2))), []);
        assert_eq!(after_wipe(&register((1, 1))), [Rule::Linearizable]);

        let run = |id: u32, at| Call {
            workload: Workload::Once,
            ..call(
                id,
                at..at + 1,
                Op::Once(1),
                Answer::Granted(vec![id.into()]),
            )
        };
        assert_eq!(after_wipe(&[run(1, 1), run(2, 40)]), []);
        assert_eq!(after_wipe(&[run(1, 40), run(2, 42)]), [Rule::Once]);
    }

    #[test]
    fn a_write_may_be_lost_only_where_the_row_admits_it() {
        let lost = [increment(1, 1..2, (0, 0)), read(2, 40..41, (0, 0))];
        assert_eq!(broken(&lost, Subject::Cluster, 2, Effect::Failover), []);
        assert_eq!(
            broken(&lost, Subject::Cluster, 1, Effect::Failover),
            [Rule::Linearizable]
        );
        let before = [increment(1, 1..2, (0, 0)), read(2, 3..4, (0, 0))];
        assert_eq!(
            broken(&before, Subject::Cluster, 2, Effect::Failover),
            [Rule::Linearizable]
        );
        let elsewhere = lost.map(|call| Call {
            workload: Workload::Vault,
            ..call
        });
        assert_eq!(
            broken(&elsewhere, Subject::Cluster, 2, Effect::Failover),
            [Rule::Linearizable]
        );
    }

    #[test]
    fn a_token_may_go_back_only_with_the_clock_and_after_an_eviction() {
        let is_allowed = |faults: &[(Fault, Effect, u64)]| {
            let mut history = history(&[
                hold(1, Mode::Exclusive, 10..15, 9),
                hold(2, Mode::Exclusive, 50..55, 2),
            ]);
            history
                .faults
                .extend(faults.iter().map(|&(fault, effect, at)| Struck {
                    fault,
                    target: String::new(),
                    during: Time(at)..=Time(at),
                    effect,
                }));
            let found = check(&history, Plan::new(Subject::Redis, 1), 0).violations;
            !rules(found).contains(&Rule::TokensGrow)
        };
        let evicted = (Fault::EvictVolatileLru, Effect::ExpiringKeysEvicted, 20);
        let back = (Fault::ClockBack, Effect::ClockBack, 40);
        let undone = |at| (Fault::ClockForward, Effect::ClockForward, at);
        assert!(is_allowed(&[evicted, back, undone(60)]));
        assert!(!is_allowed(&[back, undone(60)]));
        assert!(!is_allowed(&[evicted, back, undone(45)]));
    }
}
