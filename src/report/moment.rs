//! A time on the command line or in a query: a moment with its zone, or how long ago.

use jiff::{Span, SpanRelativeTo, Timestamp, civil};

pub fn parse(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let zoned = text.strip_suffix(" UTC").map_or_else(|| text.to_owned(), |time| format!("{time}Z"));
    if let Ok(moment) = zoned.parse() {
        return Ok(moment);
    }
    if let Ok(local) = text.parse::<civil::DateTime>() {
        // An hour's mistake here is an hour of records skipped or replayed.
        return Err(format!("it has no time zone; for UTC write {local}Z, or else end it as in +01:00"));
    }
    let ago = text.parse::<Span>().and_then(|span| span.abs().to_duration(SpanRelativeTo::days_are_24_hours()));
    ago.and_then(|ago| Timestamp::now().checked_sub(ago))
        .map_err(|_| "not a time such as 2026-12-25T02:10:00Z, nor a duration such as 90m or 2d".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone_and_a_duration_lies_in_the_past() {
        for text in ["2026-12-25T02:10:00Z", " 2026-12-25 03:10+01:00", "2026-12-25 02:10:00 UTC"] {
            assert_eq!(parse(text).unwrap().to_string(), "2026-12-25T02:10:00Z");
        }
        for text in ["90m", "1h30m", "90 minutes ago"] {
            let moment = parse(text).unwrap();
            assert_eq!(Timestamp::now().duration_since(moment).as_mins(), 90);
        }
        assert!(parse("2026-12-25 02:10").unwrap_err().contains("2026-12-25T02:10:00Z"));
        assert!(["", "5", "01/02/2026", "9999999d"].iter().all(|text| parse(text).is_err()));
    }
}
