//! Rewrites what kubectl accepts and YAML 1.2 does not, so that the parser reads it as kubectl does. No line moves.

use std::borrow::Cow;

/// Returns `text` without the byte order marks that joined files have at the start of a line, and with a space in `---#`.
pub(super) fn between_documents(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text.trim_start_matches('\u{feff}'));
    if text.starts_with("---#") {
        text.to_mut().insert(3, ' ');
    }
    for (found, meant) in [("\n\u{feff}", "\n"), ("\n---#", "\n--- #")] {
        if text.contains(found) {
            text = text.replace(found, meant).into();
        }
    }
    text
}

/// A character at which the parser has failed, and what to write in its place.
#[derive(Clone, Copy)]
pub(super) struct Repair {
    /// The position in characters.
    index: usize,
    found: char,
    meant: &'static str,
}

impl Repair {
    /// Returns the repair for the parser's complaint `why` about the character at `index`, if there is one.
    pub(super) fn for_error(why: &str, index: usize) -> Option<Self> {
        if why.contains("cannot start with '-' followed by") {
            // This is the last item of `[apply, -f, -]`.
            Some(Self { index, found: '-', meant: "'-'" })
        } else if why.contains("comments must be separated") {
            // This is a comment that touches a quote or a bracket.
            Some(Self { index, found: '#', meant: " #" })
        } else {
            None
        }
    }

    /// Returns false if `text` has something else there.
    pub(super) fn apply(self, text: &mut Cow<'_, str>) -> bool {
        let Some((at, _)) = text.char_indices().nth(self.index).filter(|(_, found)| *found == self.found)
        else {
            return false;
        };
        text.to_mut().replace_range(at..=at, self.meant);
        true
    }
}
