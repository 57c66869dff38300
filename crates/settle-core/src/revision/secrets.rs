//! How a revision is stored in Secrets, beside its set's inventory.
//!
//! The content is JSON, gzipped and cut into parts that each fit into a Secret. The Secret with the first part is the
//! revision's *head*. It has the summary in an annotation, so that a history can be listed without any content. The head is
//! written last and deleted first, so a revision is either whole or is not listed.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{content::Content, summary::Revision};
use crate::{Error, Json, Result, inventory::Set, manifest};

/// The version of the summary and the content that this release writes.
const FORMAT: u64 = 1;
const SECRET_TYPE: &str = "kubesettle.dev/revision";
/// The label that holds the ID of the revision's set.
pub const SET_LABEL: &str = "kubesettle.dev/history-of";
/// The label that holds the revision's number.
const NUMBER_LABEL: &str = "kubesettle.dev/revision";
const SUMMARY_ANNOTATION: &str = "kubesettle.dev/summary";
const DATA_KEY: &str = "content.json.gz";
/// A Secret holds at most 1 MiB.
const PART_SIZE: usize = 1_000_000;
/// Content that packs into more parts than this is not stored, since a history of it would fill etcd.
const MAX_PARTS: usize = 64;
/// Content that unpacks to more than this counts as damaged.
const MAX_UNPACKED_SIZE: u64 = 1 << 30;
/// On manifests, higher levels of gzip take much longer and save little.
const COMPRESSION_LEVEL: u32 = 2;

/// Returns the name of the Secret that holds one part of a revision. They are counted from 0, which is the head.
pub fn name(set: &Set, number: u64, part: usize) -> String {
    match part {
        0 => format!("settle-revision.{}.{number}", set.parent.name),
        _ => format!("settle-revision-part.{}.{number}.{part}", set.parent.name),
    }
}

/// Returns the Secrets that store a revision, with the head first, and notes in `revision` how many they are.
pub fn pack(set: &Set, revision: &mut Revision, content: &Content<'_>) -> Result<Vec<Value>> {
    let json = serde_json::to_vec(content).expect("content has no key that is not a string");
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(COMPRESSION_LEVEL));
    let packed = encoder.write_all(&json).and_then(|()| encoder.finish());
    let packed = packed.expect("writing to memory cannot fail");
    revision.parts = packed.len().div_ceil(PART_SIZE);
    if revision.parts > MAX_PARTS {
        return Err(Error::failed(format!("the input takes more than {MAX_PARTS} MB even when compressed")));
    }

    let secret = |(part, bytes): (usize, &[u8])| {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": name(set, revision.number, part),
                "namespace": set.parent.namespace,
                "labels": {SET_LABEL: set.id(), NUMBER_LABEL: revision.number.to_string()},
            },
            "type": SECRET_TYPE,
            "immutable": true,
            "data": {DATA_KEY: BASE64_STANDARD.encode(bytes)},
        })
    };
    let mut secrets: Vec<Value> = packed.chunks(PART_SIZE).enumerate().map(secret).collect();
    set_summary(&mut secrets[0], revision);
    Ok(secrets)
}

/// Returns the content in these Secrets, which must be all the parts of one revision in their order.
pub fn unpack(number: u64, secrets: &[Value]) -> Result<Content<'static>> {
    let damaged = || Error::failed(format!("revision {number} is damaged"));
    let mut packed = Vec::new();
    for secret in secrets {
        BASE64_STANDARD.decode_vec(secret["data"][DATA_KEY].text(), &mut packed).map_err(|_| damaged())?;
    }
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(MAX_UNPACKED_SIZE).read_to_end(&mut json).map_err(|_| damaged())?;
    let content: Content<'static> = serde_json::from_slice(&json).map_err(|_| damaged())?;
    content.objects().try_for_each(manifest::check).map_err(|_| damaged())?;
    Ok(content)
}

/// Puts the summary of `revision` on its head, or into a patch for its head.
pub fn set_summary(head: &mut Value, revision: &Revision) {
    let mut stored = json!(revision);
    stored["format"] = FORMAT.into();
    head["metadata"]["annotations"][SUMMARY_ANNOTATION] = stored.to_string().into();
}

/// Returns true if a Secret has a summary, even a damaged one.
pub fn is_head(secret: &Value) -> bool {
    secret.annotation(SUMMARY_ANNOTATION).is_some()
}

/// Returns the summary on a Secret, or `None` if it has none that can be read. It refuses one of a newer Settle.
pub fn summary(secret: &Value) -> Result<Option<Revision>> {
    let text = secret.annotation(SUMMARY_ANNOTATION).unwrap_or_default();
    let stored: Value = serde_json::from_str(text).unwrap_or_default();
    crate::refuse_newer(format_args!("secret/{}", secret.name()), &stored["format"], FORMAT)?;
    let is_sound = |revision: &Revision| {
        number(secret) == Some(revision.number) && (1..=MAX_PARTS).contains(&revision.parts)
    };
    Ok(Revision::deserialize(stored).ok().filter(is_sound))
}

/// Returns the number of the revision that a Secret is part of.
pub fn number(secret: &Value) -> Option<u64> {
    secret.label(NUMBER_LABEL)?.parse::<u32>().ok().map(u64::from)
}
