//! Values that may be written in several ways, and what to say of one that fits none.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use meshscale_core::policy::cpu_quantity;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter};

use super::check::{Checked, refuse};

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct WrittenDuration(pub Duration);

impl TryFrom<String> for WrittenDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct WrittenCores(pub f64);

impl TryFrom<String> for WrittenCores {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let cores = cpu_quantity(&text).filter(|cores| (0.001..=1_000.0).contains(cores));
        cores
            .map(Self)
            .ok_or_else(|| format!("`cpu` is `{text}`: write cores from 1m to 1000, such as 2 or 500m"))
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // Lower case, because `10M` would otherwise be ten months.
    humantime::parse_duration(text.trim().to_lowercase().as_str()).map_err(|_| {
        format!("`{text}` is not a duration: write a number and a unit, such as 250ms, 30s or 10m")
    })
}

/// `90`, or `p90` as in an annotation.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct WrittenPercentile(pub f64);

impl TryFrom<String> for WrittenPercentile {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.trim().trim_start_matches(['p', 'P']).trim_end_matches('%').parse().ok();
        number
            .filter(|number| (1.0..=99.999).contains(number))
            .map(Self)
            .ok_or_else(|| format!("`percentile` is {text}: write one from 1 to 99.999, such as 90 or p99"))
    }
}

/// `replicas`: a count, as in a Deployment, or keys.
pub enum CountOr<T> {
    Count(u64),
    Keys(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for CountOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CountOrVisitor(PhantomData))
    }
}

struct CountOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for CountOrVisitor<T> {
    type Value = CountOr<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a count, or keys such as {initial: 3, min: 2, max: 10}")
    }

    fn visit_u64<E>(self, count: u64) -> Result<Self::Value, E> {
        Ok(CountOr::Count(count))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(CountOr::Keys)
    }
}

/// YAML reads a key with nothing after it as null, and serde would take that for the default.
pub fn refuse_empty_keys(yaml: &str) -> Checked<()> {
    // Reading the scenario itself reports bad syntax, and in better words.
    match serde_saphyr::from_str(yaml) {
        Ok(Value::HasEmptyKey(key)) => {
            Err(refuse(&key, format!("`{}` has no value: give it one, or remove the key", key.value)))
        }
        _ => Ok(()),
    }
}

/// Any YAML value, as far as empty keys go.
enum Value {
    Null,
    Whole,
    HasEmptyKey(Spanned<String>),
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Whole)
    }
}

/// It visits as `Whole`, and keeps the first empty key that it meets.
impl<'de> Visitor<'de> for Value {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("YAML")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if let (Self::Whole, Self::HasEmptyKey(key)) = (&self, item) {
                self = Self::HasEmptyKey(key);
            }
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            if let (Self::Whole, (key, Self::Null) | (_, Self::HasEmptyKey(key))) = (&self, entry) {
                self = Self::HasEmptyKey(key);
            }
        }
        Ok(self)
    }
}

/// Says what to write, where the parser would name a Rust type or a YAML event.
pub struct Wording;

impl MessageFormatter for Wording {
    fn format_message<'a>(&self, error: &'a Error) -> Cow<'a, str> {
        Cow::Borrowed(match error {
            Error::InvalidScalar { ty: "floating point", .. } => "write a number here, with no unit",
            Error::InvalidScalar { ty: "boolean", .. } => "write true or false here",
            Error::InvalidScalar { ty: "u32" | "u64", .. } => "write a whole number here, from 0 up",
            Error::Unexpected { expected: "mapping start", .. } => {
                "write keys here, as in {to: cart} for a call or {rps: 100} for a load"
            }
            Error::Unexpected { expected: "sequence start", .. } => {
                "write a list here, in [ ] or with a - before each item"
            }
            Error::Unexpected { expected: "scalar" | "string scalar", .. } => {
                "write one value here, and no list or keys"
            }
            _ => return UserMessageFormatter.format_message(error),
        })
    }
}
