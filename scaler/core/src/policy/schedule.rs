//! Replica floors for times of the week, such as `Mon-Fri 08:00-18:00 = 10; tz = Europe/Berlin`.

use jiff::Timestamp;
use jiff::tz::TimeZoneDatabase;
use serde::{Deserialize, Serialize};

use super::values::{Fault, parse_replicas, quoted};
use crate::Time;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_MINUTES: u32 = 24 * 60;
const WEEK_MINUTES: u32 = 7 * DAY_MINUTES;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    zone: String,
    windows: Vec<Window>,
}

/// In minutes of the wall clock, from Monday's midnight.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Window {
    start: u32,
    length: u32,
    replicas: u32,
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let (mut zones, mut windows) = (Vec::new(), Vec::new());
        for item in text.split([';', '\n']).map(str::trim).filter(|item| !item.is_empty()) {
            let malformed = || {
                let fix = "write items such as \"Mon-Fri 08:00-18:00 = 10; tz = Europe/Berlin\", with semicolons between";
                Fault::new(format!("{} is not days, times and a count", quoted(item)), fix)
            };
            let (when, value) =
                item.split_once('=').filter(|(_, value)| !value.contains('=')).ok_or_else(malformed)?;
            let when = when.to_lowercase().replace(char::is_whitespace, "").replace('–', "-");
            if when == "tz" {
                zones.push(value.trim());
                continue;
            }
            let replicas = parse_replicas(value.trim())?;
            let spans = parse_spans(&when).ok_or_else(malformed)?;
            windows.extend(spans.map(|(start, length)| Window { start, length, replicas }));
        }
        let ([zone], false) = (&zones[..], windows.is_empty()) else {
            let fix = "write both, as in \"Mon-Fri 08:00-18:00 = 10; tz = UTC\"";
            return Err(Fault::new("a schedule needs one time zone and at least one floor", fix));
        };
        let known =
            TimeZoneDatabase::bundled().get(zone).ok().and_then(|zone| zone.iana_name().map(String::from));
        let unknown = || {
            Fault::new(
                format!("{} is not a time zone", quoted(zone)),
                "write one such as UTC or Europe/Berlin",
            )
        };
        Ok(Self { zone: known.ok_or_else(unknown)?, windows })
    }

    /// The highest floor in force, or 0.
    pub fn floor(&self, now: Time) -> u32 {
        let zone = TimeZoneDatabase::bundled().get(&self.zone);
        let (Ok(zone), Ok(now)) = (zone, Timestamp::from_second(now.as_secs().cast_signed())) else {
            return 0;
        };
        let local = zone.to_datetime(now);
        let [day, hour, minute] =
            [local.weekday().to_monday_zero_offset(), local.hour(), local.minute()].map(|part| part as u32);
        let minute = day * DAY_MINUTES + hour * 60 + minute;
        let open = self
            .windows
            .iter()
            .filter(|window| (minute + WEEK_MINUTES - window.start) % WEEK_MINUTES < window.length);
        open.map(|window| window.replicas).max().unwrap_or(0)
    }
}

/// Reads `mon-fri,sun08:00-18:00` as starts and lengths. One that ends before it starts runs past midnight.
fn parse_spans(text: &str) -> Option<impl Iterator<Item = (u32, u32)> + use<>> {
    let (days, times) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let (from, to) = times.split_once('-')?;
    let (from, to) = (minute_of_day(from).filter(|from| *from < DAY_MINUTES)?, minute_of_day(to)?);
    let length =
        Some(if to < from { to + DAY_MINUTES - from } else { to - from }).filter(|length| *length > 0)?;
    let mut chosen = [false; 7];
    for range in if days == "daily" { "mon-sun" } else { days }.split(',') {
        let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|offset| chosen[(first + offset) % 7] = true);
    }
    Some((0..7).filter(move |day| chosen[*day as usize]).map(move |day| (day * DAY_MINUTES + from, length)))
}

fn minute_of_day(text: &str) -> Option<u32> {
    let (hour, minute) = text.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
    let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|minute| *minute < 60)?);
    Some(u32::from(hour) * 60 + u32::from(minute)).filter(|minute| *minute <= DAY_MINUTES)
}
