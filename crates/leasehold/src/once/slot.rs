//! Which occasion of a job a run belongs to.

use std::time::SystemTime;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::name::check_name;
use crate::{Error, Result};

/// The occasion that a job runs once for: a name, or the nearest time of a schedule.
///
/// # Example
///
/// ```
/// # fn example() -> leasehold::Result<()> {
/// let release = leasehold::Slot::named("v4.2")?;
/// let nightly = leasehold::Slot::schedule("0 2 * * *", "Europe/Paris")?;
/// # Ok(()) } example().unwrap();
/// ```
#[derive(Debug, Clone)]
pub struct Slot(Source);

#[derive(Debug, Clone)]
enum Source {
    Named(String),
    Schedule(Box<Cron>, TimeZone),
}

impl Slot {
    /// A slot of 1 to 512 bytes of any Unicode but NUL, such as a date or a version.
    ///
    /// See the [example](Self#example).
    pub fn named(name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        check_name("slot", &name)?;
        Ok(Self(Source::Named(name)))
    }

    /// The time of a cron schedule that is nearest to the store's clock, before or after it, so
    /// that hosts which start a little apart agree. The slot's name is that time in UTC, as in
    /// `2026-03-01T01:00:00Z`.
    ///
    /// `cron` has five fields, or six with the seconds first, or is a word such as `@daily`. `zone`
    /// is `UTC` or a name such as `Europe/Paris`.
    ///
    /// On daylight-saving days, a time of day that is skipped has its slot at the end of the gap,
    /// and one that comes twice has one slot, the first time. A schedule with `*` or a step in its
    /// time of day follows the clock: no slots in a gap, and slots in both passes of an hour.
    ///
    /// See the [example](Self#example).
    pub fn schedule(cron: &str, zone: &str) -> Result<Self> {
        let parser = CronParser::builder()
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .sloppy_ranges(true)
            .build();
        let schedule = parser.parse(cron.trim()).map_err(|cause| {
            Error::invalid(format!(
                "{cron:?} is no cron schedule such as \"0 2 * * *\": {}",
                cause.to_string().escape_debug()
            ))
        })?;
        let zone = TimeZone::get(zone.trim()).map_err(|_| {
            Error::invalid(format!(
                "the time zone {zone:?} is not known on this host; write UTC, or a name such as Europe/Paris"
            ))
        })?;
        Ok(Self(Source::Schedule(Box::new(schedule), zone)))
    }

    /// The slot's name, if the store's clock shows `now`.
    pub(super) fn name_at(&self, now: SystemTime) -> Result<String> {
        let (cron, zone) = match &self.0 {
            Source::Named(name) => return Ok(name.clone()),
            Source::Schedule(cron, zone) => (cron, zone),
        };
        let second =
            Timestamp::try_from(now).and_then(|now| Timestamp::from_second(now.as_second()));
        let now = second.map_err(|_| Error::unsupported("the store's clock is out of range"))?;
        let local = now.to_zoned_datetime(zone.clone());
        let around = [
            cron.find_previous_occurrence(&local, true),
            cron.find_next_occurrence(&local, false),
        ];
        let times = around.into_iter().flatten().map(|time| time.timestamp());
        let nearest = times.min_by_key(|time| time.as_second().abs_diff(now.as_second()));
        nearest.map(|time| time.to_string()).ok_or_else(|| {
            Error::invalid(format!(
                "the schedule {:?} never comes round",
                cron.as_str()
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_slots(cron: &str, zone: &str, cases: &[(&str, &str)]) {
        let slot = Slot::schedule(cron, zone).unwrap();
        for (now, expected) in cases {
            let name = slot.name_at(now.parse::<Timestamp>().unwrap().try_into().unwrap());
            assert_eq!(name.unwrap(), *expected, "at {now}");
        }
    }

    #[test]
    fn hosts_that_start_a_little_apart_agree() {
        let slot = "2026-06-10T00:00:00Z";
        let starts = [
            "2026-06-10T01:59:58.7+02",
            "2026-06-10T02:00:00+02",
            "2026-06-10T02:00:03+02",
            "2026-06-10T14:00:00+02",
        ];
        assert_slots(
            " 0  2 * * * ",
            "europe/paris",
            &starts.map(|now| (now, slot)),
        );
        assert_slots("@daily", "UTC", &[("2026-06-09T12:00:01Z", slot)]);
    }

    #[test]
    fn a_time_that_is_skipped_has_its_slot_at_the_end_of_the_gap() {
        let slot = "2026-03-29T01:00:00Z";
        let starts = [
            "2026-03-29T01:59:58+01",
            "2026-03-29T03:00:02+02",
            "2026-03-29T03:30:00+02",
        ];
        assert_slots("30 2 * * *", "Europe/Paris", &starts.map(|now| (now, slot)));
    }

    #[test]
    fn a_time_that_comes_twice_has_one_slot_unless_the_schedule_is_an_interval() {
        let (first, second) = ("2026-10-25T02:30:01+02", "2026-10-25T02:30:01+01");
        let slot = "2026-10-25T00:30:00Z";
        assert_slots(
            "30 2 * * *",
            "Europe/Paris",
            &[(first, slot), (second, slot)],
        );
        assert_slots(
            "30 * * * *",
            "Europe/Paris",
            &[(first, slot), (second, "2026-10-25T01:30:00Z")],
        );
    }

    #[test]
    fn bad_schedules_and_zones_are_refused_by_name() {
        let refusal = |cron, zone| {
            let name = Slot::schedule(cron, zone).and_then(|slot| slot.name_at(SystemTime::now()));
            name.unwrap_err().to_string()
        };
        assert!(refusal("61 * * * *", "UTC").contains("no cron schedule"));
        assert!(refusal("", "UTC").contains("no cron schedule"));
        assert!(refusal("0 2 * * *", "Mars/Base").contains("Mars/Base"));
        assert!(refusal("0 0 30 2 *", "UTC").contains("never comes round"));
    }
}
