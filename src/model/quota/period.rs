//! The intervals in which a quota totals usage.

use std::ops::Range;

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveTime, TimeDelta, Timelike, Utc};

use crate::{
    cron::Zone,
    model::{
        WallTime,
        time::{HOUR, MINUTE, SECOND},
    },
    proto::{Quota, QuotaPeriod},
};

/// Returns the period of `quota` that contains `time`. For a sliding minute, returns the second.
pub fn find_interval(quota: &Quota, time: WallTime) -> Range<WallTime> {
    let zone = Zone::from_name(&quota.time_zone).unwrap_or(Zone::UTC);
    let utc_time = DateTime::<Utc>::from(time);
    let second_start = utc_time.with_nanosecond(0).unwrap_or(utc_time);
    let local_time = zone.to_local_time(utc_time);
    let date = local_time.date();
    let (start_date, end_date) = match quota.period() {
        QuotaPeriod::Minute => {
            let start = WallTime::from(second_start);
            return start..start + SECOND;
        }
        QuotaPeriod::Hour => {
            let elapsed =
                TimeDelta::seconds((local_time.num_seconds_from_midnight() % 3600).into());
            let start = WallTime::from(second_start - elapsed);
            return start..start + HOUR;
        }
        QuotaPeriod::Day | QuotaPeriod::Unspecified => (date, date.succ_opt()),
        QuotaPeriod::Week => {
            let monday = date - Days::new(date.weekday().num_days_from_monday().into());
            (monday, monday.checked_add_days(Days::new(7)))
        }
        QuotaPeriod::Month => {
            let first_day = date - Days::new(date.day0().into());
            (first_day, first_day.checked_add_months(Months::new(1)))
        }
    };
    let end = end_date.map_or(WallTime::MAX, |date| find_day_start(&zone, date));
    find_day_start(&zone, start_date)..end
}

/// Returns the time at which usage in `interval` stops counting against `quota`.
pub fn get_expire_time(quota: &Quota, interval: &Range<WallTime>) -> WallTime {
    match quota.period() {
        QuotaPeriod::Minute => interval.end + MINUTE,
        _ => interval.end,
    }
}

/// Returns the time of the earliest usage that counts against `quota` at `now`.
pub fn find_window_start(quota: &Quota, now: WallTime) -> WallTime {
    let start = find_interval(quota, now).start;
    match quota.period() {
        QuotaPeriod::Minute => start - MINUTE,
        _ => start,
    }
}

/// Some zones skip or repeat midnight when their offset changes.
fn find_day_start(zone: &Zone, date: NaiveDate) -> WallTime {
    let midnight = date.and_time(NaiveTime::MIN);
    let start = zone.resolve_local_time(midnight).earliest();
    start
        .or_else(|| zone.find_gap_end(midnight))
        .unwrap_or(midnight.and_utc())
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_follow_local_calendar() {
        use QuotaPeriod::{Day, Hour, Minute, Month, Week};
        #[rustfmt::skip]
        let cases = [
            (Minute, "UTC", "2030-01-31T09:10:11.5", "2030-01-31T09:10:11", "2030-01-31T09:10:12"),
            (Hour, "Asia/Kolkata", "2030-01-31T09:10:11.5", "2030-01-31T08:30:00", "2030-01-31T09:30:00"),
            // The second 01:00 of a day with 25 hours.
            (Hour, "America/New_York", "2030-11-03T06:30:00", "2030-11-03T06:00:00", "2030-11-03T07:00:00"),
            (Day, "America/New_York", "2030-11-03T06:30:00", "2030-11-03T04:00:00", "2030-11-04T05:00:00"),
            // This day has no midnight.
            (Day, "America/Sao_Paulo", "2017-10-15T12:00:00", "2017-10-15T03:00:00", "2017-10-16T02:00:00"),
            (Day, "UTC", "2030-01-31T00:00:00", "2030-01-31T00:00:00", "2030-02-01T00:00:00"),
            (Week, "UTC", "2030-02-03T23:59:59", "2030-01-28T00:00:00", "2030-02-04T00:00:00"),
            (Month, "Asia/Tokyo", "2030-01-31T15:00:00", "2030-01-31T15:00:00", "2030-02-28T15:00:00"),
        ];
        let parse_time =
            |text| WallTime::from(format!("{text}Z").parse::<DateTime<Utc>>().unwrap());
        for (period, zone, time, start, end) in cases {
            let quota = Quota {
                period: period.into(),
                time_zone: zone.into(),
                ..Quota::default()
            };
            assert_eq!(
                find_interval(&quota, parse_time(time)),
                parse_time(start)..parse_time(end),
                "{period:?} in {zone} at {time}"
            );
        }
    }
}
