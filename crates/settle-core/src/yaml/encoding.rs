//! Decodes a file's bytes into text.

use std::{borrow::Cow, sync::Arc};

use crate::{Error, Location, Result};

/// Decodes UTF-8, or UTF-16 if the bytes start with its byte order mark.
pub(super) fn decode_text<'a>(file: &Arc<str>, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let damaged = || Error::input(format!("{file} starts as UTF-16 text but is damaged"));
    match bytes {
        [0xff, 0xfe, ..] => decode_utf16(bytes, u16::from_le_bytes).map(Cow::Owned).ok_or_else(damaged),
        [0xfe, 0xff, ..] => decode_utf16(bytes, u16::from_be_bytes).map(Cow::Owned).ok_or_else(damaged),
        _ => str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            Error::input("this line is not UTF-8 text")
                .at(&Location { file: file.clone(), line })
                .hint("save the file as UTF-8")
        }),
    }
}

fn decode_utf16(bytes: &[u8], to_unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks::<2>() else { return None };
    let units: Vec<u16> = pairs.iter().copied().map(to_unit).collect();
    String::from_utf16(&units).ok()
}
