//! A streaming parser for one page of a list, so that memory use does not grow with the page's size.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMetadata {
    pub resource_version: String,
    pub r#continue: String,
}

#[derive(Clone, Copy, Default)]
enum ParserState {
    #[default]
    Start,
    AmongFields,
    AmongItems,
}

pub(super) enum PagePart<T> {
    Item(T),
    /// Punctuation, or a field other than the items.
    Other,
    End,
}

#[derive(Default)]
pub(super) struct PageParser {
    state: ParserState,
    pub metadata: ListMetadata,
}

impl PageParser {
    /// Parses the next part of the page, and returns it with its length. An error may only mean that the text is
    /// incomplete, so call again with more.
    pub(super) fn parse<T: DeserializeOwned>(&mut self, text: &[u8]) -> Result<(PagePart<T>, usize), String> {
        let mut rest = text;
        let part = match (self.state, peek(&mut rest)?) {
            (ParserState::Start, b'{') | (ParserState::AmongItems, b']') => {
                (self.state, rest) = (ParserState::AmongFields, &rest[1..]);
                PagePart::Other
            }
            (ParserState::Start, _) => return Err("it is not a list".into()),
            (_, b',') => {
                rest = &rest[1..];
                PagePart::Other
            }
            (ParserState::AmongItems, _) => PagePart::Item(take(&mut rest)?),
            (ParserState::AmongFields, b'}') => PagePart::End,
            (ParserState::AmongFields, _) => {
                self.take_field(&mut rest)?;
                PagePart::Other
            }
        };
        Ok((part, text.len() - rest.len()))
    }

    /// Consumes one field of the list object. Of `items`, it consumes only the opening bracket.
    fn take_field(&mut self, rest: &mut &[u8]) -> Result<(), String> {
        let name: String = take(rest)?;
        peek(rest)?;
        *rest = rest.strip_prefix(b":").ok_or("a field has no value")?;
        match (name.as_str(), peek(rest)?) {
            ("items", b'[') => (self.state, *rest) = (ParserState::AmongItems, &rest[1..]),
            // Accept only null here. Skipping another value would make a broken page look like an empty list.
            ("items", _) => take::<()>(rest)?,
            ("metadata", _) => self.metadata = take(rest)?,
            _ => _ = take::<IgnoredAny>(rest)?,
        }
        Ok(())
    }
}

const CUT_SHORT: &str = "it is incomplete";

fn peek(rest: &mut &[u8]) -> Result<u8, String> {
    *rest = rest.trim_ascii_start();
    rest.first().copied().ok_or_else(|| CUT_SHORT.into())
}

fn take<T: DeserializeOwned>(rest: &mut &[u8]) -> Result<T, String> {
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    let value = values.next().ok_or(CUT_SHORT)?.map_err(|error| error.to_string())?;
    *rest = &rest[values.byte_offset()..];
    // Require a following byte, since a number at the end of the text may be incomplete.
    peek(rest).map(|_| value)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Parses a page, adding `step` more bytes after each error. Also returns the most bytes that were unread at any
    /// time.
    fn read(page: &str, step: usize) -> Result<(Vec<Value>, ListMetadata, usize), String> {
        let (mut parser, mut items, mut start, mut end, mut most) = (PageParser::default(), Vec::new(), 0, 0, 0);
        loop {
            most = most.max(end - start);
            match parser.parse(&page.as_bytes()[start..end]) {
                Ok((PagePart::End, _)) => return Ok((items, parser.metadata, most)),
                Ok((PagePart::Other, length)) => start += length,
                Ok((PagePart::Item(item), length)) => {
                    items.push(item);
                    start += length;
                }
                Err(error) if end == page.len() => return Err(error),
                Err(_) => end = page.len().min(end + step),
            }
        }
    }

    #[test]
    fn a_page_reads_the_same_wherever_it_is_cut() {
        let items = json!([{"items": [1.5e3, -2], "text": "]},\"é"}, {}, {"metadata": {"continue": "no"}}]);
        let metadata = json!({"resourceVersion": "7", "continue": "next"});
        let pages = [
            format!(r#"{{"kind":"JobList","metadata":{metadata},"items":{items}}}"#),
            format!(" {{ \"items\" : {items:#} ,\n \"count\" : 1234 , \"metadata\" : {metadata:#} }}\n"),
        ];
        for (page, step) in pages.iter().flat_map(|page| (1..=page.len()).map(move |step| (page, step))) {
            let (found, metadata, _) = read(page, step).unwrap();
            assert_eq!((&json!(found), &*metadata.resource_version, &*metadata.r#continue), (&items, "7", "next"));
        }
    }

    #[test]
    fn one_object_is_held_at_a_time() {
        let page = json!({"items": vec![json!({"text": "x".repeat(1000)}); 250]}).to_string();
        let (items, _, most_unread) = read(&page, 100).unwrap();
        assert_eq!((items.len(), most_unread < 1200), (250, true));
    }

    #[test]
    fn only_a_whole_page_ends() {
        let page = r#"{"items":[{"a":1},{"b":2}],"metadata":{}}"#;
        assert!((0..page.len()).all(|length| read(&page[..length], 7).is_err()));
        assert!(["<html>", "[]", r#"{"items":{"a":1}}"#].iter().all(|page| read(page, 7).is_err()));
        assert!(read(r#"{"items":null}"#, 7).unwrap().0.is_empty());
    }
}
