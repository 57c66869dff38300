//! Expands the comma lists and the globs that kubectl takes in `-f`. A file that exists under the very name comes first.

use std::path::{Path, PathBuf};

use glob::Pattern;
use settle_core::{Error, Result};

/// Splits `a.yaml,b.yaml`. A comma in a URL stays, unless another URL or a file follows it.
pub(crate) fn split_list(argument: &Path) -> Vec<PathBuf> {
    let Some(text) = argument.to_str().filter(|_| !argument.exists()) else { return vec![argument.into()] };
    let mut items: Vec<String> = Vec::new();
    for piece in text.trim_end_matches(',').split(',') {
        let starts_item = piece.contains("://") || Path::new(piece).exists();
        match items.last_mut() {
            Some(url) if url.contains("://") && !starts_item => *url += &format!(",{piece}"),
            _ => items.push(piece.into()),
        }
    }
    items.into_iter().map(PathBuf::from).collect()
}

/// Returns the paths that `path` stands for, each joined to `base`.
pub(crate) fn expand(base: &Path, path: &Path) -> Result<Vec<PathBuf>> {
    let literal = crate::file::resolve(base, path);
    let Some(text) = path.to_str().filter(|text| text.contains(['*', '?', '[']) && !literal.exists()) else {
        return Ok(vec![literal]);
    };
    let pattern = crate::file::resolve(Path::new(&Pattern::escape(&base.to_string_lossy())), path);
    let matches = glob::glob(&pattern.to_string_lossy())
        .map_err(|error| Error::input(format!("`{text}` is not a file, and not a pattern: {}", error.msg)))?;
    let paths: Vec<PathBuf> =
        matches.collect::<Result<_, _>>().map_err(|error| Error::input(error.to_string()))?;
    if paths.is_empty() {
        return Err(Error::input(format!("no file matches {}", literal.display())));
    }
    Ok(paths)
}
