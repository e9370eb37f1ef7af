//! YAML of any shape, with the line of each key.

use std::fmt;
use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Spanned, UserMessageFormatter};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_NODES: usize = 4_000_000;

pub enum Node {
    Text(String),
    /// What YAML made of a scalar that is not text, such as "a number".
    Untyped(&'static str),
    Null,
    List(Vec<Node>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub key: String,
    pub line: u64,
    pub value: Node,
}

pub struct SyntaxError {
    pub line: Option<u64>,
    pub cause: String,
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn at(&self, path: &[&str]) -> &Self {
        path.iter().fold(self, |node, key| {
            node.entries().iter().find(|entry| entry.key == *key).map_or(&Self::Null, |entry| &entry.value)
        })
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// UTF-8, or UTF-16 with a byte-order mark. Files that were joined have a mark where each began.
pub fn decode(file: impl Read) -> io::Result<String> {
    let mut decoded =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).build(file).take(MAX_FILE_BYTES + 1);
    let mut bytes = Vec::new();
    if decoded.read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 or UTF-16 text"))?;
    Ok(text.split_inclusive('\n').map(|line| line.trim_start_matches('\u{feff}')).collect())
}

/// One document at a time, so that memory follows the largest and not the file.
pub fn documents(reader: &mut &[u8]) -> impl Iterator<Item = Result<Spanned<Node>, SyntaxError>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_documents: MAX_NODES,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::read_with_options(reader, options).map(|document| {
        document.map_err(|error| SyntaxError {
            line: error.location().map(|location| location.line()),
            cause: error.without_snippet().render_with_formatter(&UserMessageFormatter),
        })
    })
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("YAML")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node, E> {
        Ok(Node::Untyped("a boolean"))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node, E> {
        Ok(Node::Untyped("a number"))
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node, E> {
        Ok(Node::Untyped("a number"))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node, E> {
        Ok(Node::Untyped("a number"))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<Option<String>>, Node>()? {
            entries.push(Entry { key: key.value.unwrap_or_default(), line: key.defined.line(), value });
        }
        Ok(Node::Map(entries))
    }
}
