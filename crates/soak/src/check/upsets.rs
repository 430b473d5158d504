//! The faults that a store's row makes allowance for, and the parts of a history between them.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use crate::faults::Fault;
use crate::history::{Answer, Call, Calm, Effect, History, Miss, Op, Time};
use crate::plan::Plan;

/// The times at which the store's row promises less than usual.
#[derive(Default)]
pub(super) struct Upsets {
    /// Data may be lost.
    pub losses: Vec<RangeInclusive<Time>>,
    /// Those in which one key may go and another stay.
    pub partial_losses: Vec<RangeInclusive<Time>>,
    /// Keys that have an expiry may be lost.
    pub evictions: Vec<RangeInclusive<Time>>,
    /// Leases may end early.
    pub lapses: Vec<RangeInclusive<Time>>,
    /// The lapses, and the times at which Redlock's nodes forget. Those keep rivals out, but can no
    /// longer say who the holder is.
    pub lost_tickets: Vec<RangeInclusive<Time>>,
    pub failovers: Vec<RangeInclusive<Time>>,
    pub clock_steps: Vec<RangeInclusive<Time>>,
    pub calms: Vec<Calm>,
}

impl Upsets {
    pub fn of(history: &History, plan: Plan) -> Self {
        Self {
            losses: history.times(|effect| plan.may_forget(effect)),
            lapses: history.times(|effect| plan.may_end_leases(effect)),
            lost_tickets: history
                .times(|effect| plan.may_end_leases(effect) || effect == Effect::Wipe),
            failovers: history.times(|effect| effect == Effect::Failover),
            clock_steps: history
                .times(|effect| matches!(effect, Effect::ClockForward | Effect::ClockBack)),
            evictions: history.times(|effect| effect == Effect::ExpiringKeysEvicted),
            partial_losses: history.times(|effect| effect == Effect::AnyKeyEvicted),
            calms: history.calms.clone(),
        }
    }

    /// When a call with no answer can no longer take effect: no request outlasts a time with no faults.
    pub fn over(&self, call: &Call) -> Time {
        const MARGIN: Duration = Duration::from_secs(1);
        let is_later = |calm: &&Calm| match call.ended {
            Time::NEVER => *calm.during.start() > call.began && !calm.clients.contains(&call.id.0),
            ended => *calm.during.start() > ended,
        };
        (self.calms.iter().find(is_later)).map_or(Time::NEVER, |calm| *calm.during.end() + MARGIN)
    }
}

/// Whether one of the times falls between the start of the first call and the end of the last.
pub(super) fn spans(calls: &[&Call], times: &[RangeInclusive<Time>]) -> bool {
    let last_heard = |call: &Call| match call.ended {
        Time::NEVER => call.notes.last().map_or(call.began, |(at, _)| *at),
        ended => ended,
    };
    times.iter().any(|time| {
        calls.iter().any(|call| call.began <= *time.end())
            && calls.iter().any(|call| last_heard(call) >= *time.start())
    })
}

/// A store that has forgotten a lock's last token has only its clock to go by. Whether that happened
/// between these two grants, and the later one met a clock that had stepped back.
pub(super) fn is_behind_after_a_lapse(grants: &[Call], history: &History, upsets: &Upsets) -> bool {
    let steps = |fault| {
        history
            .faults
            .iter()
            .filter(move |step| step.fault == fault)
    };
    let meets_step_back = |grant: &Call| {
        steps(Fault::ClockBack).any(|back| {
            let since = *back.during.start();
            let undone = steps(Fault::ClockForward)
                .map(|forward| *forward.during.end())
                .find(|end| *end > since);
            grant.meets(&(since..=undone.unwrap_or(since)))
        })
    };
    spans(&Vec::from_iter(grants), &upsets.lapses)
        && grants
            .iter()
            .max_by_key(|grant| grant.ended)
            .is_some_and(meets_step_back)
}

/// The history as the store must stand by it: up to its first loss of data, and after each one.
pub(super) fn stretches<'a>(
    calls: &[&'a Call],
    losses: &[RangeInclusive<Time>],
    failovers: &[RangeInclusive<Time>],
) -> impl Iterator<Item = Vec<Cow<'a, Call>>> {
    // A call that met the loss may still write what it had read before it.
    let over = |loss: &RangeInclusive<Time>| {
        let met = calls
            .iter()
            .filter(|call| call.meets(loss) && call.ended != Time::NEVER);
        met.map(|call| call.ended).fold(*loss.end(), Time::max)
    };
    let first_loss_after = |start: Time| {
        let later = losses.iter().filter(|loss| *loss.end() > start);
        later.map(|loss| *loss.start()).fold(Time::NEVER, Time::min)
    };
    let starts = std::iter::once(Time::default()).chain(losses.iter().map(over));
    starts.map(move |start| trusted(calls, start..first_loss_after(start), failovers))
}

/// Only the answers of calls that lie within `time` count. And what is only read around a failover
/// may be a write that no replica had, which was never acknowledged.
fn trusted<'a>(
    calls: &[&'a Call],
    time: Range<Time>,
    failovers: &[RangeInclusive<Time>],
) -> Vec<Cow<'a, Call>> {
    let judge = |call: &&'a Call| {
        let mut call = Cow::Borrowed(*call);
        let only_reads = call.op == Op::Read || call.outcome == Ok(Answer::TurnedAway);
        let is_outside = call.began < time.start || call.ended > time.end;
        if is_outside || (only_reads && failovers.iter().any(|failover| call.meets(failover))) {
            call.to_mut().outcome = Err(Miss::Unknown("its answer is not counted".into()));
        }
        if call.notes.last().is_some_and(|(at, _)| *at >= time.end) {
            call.to_mut().notes.retain(|(at, _)| *at < time.end);
        }
        call
    };
    calls
        .iter()
        .filter(|call| call.began < time.end)
        .map(judge)
        .collect()
}
