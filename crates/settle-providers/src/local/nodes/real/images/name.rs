//! Checks and completes the names of images.

/// Returns the full name that a kubelet gives to the image that a pod calls `name`, or `None` if that is not
/// a valid name.
pub(super) fn full_name(name: &str) -> Option<String> {
    let (registry, rest) = match name.split_once('/') {
        Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (first, rest),
        _ => ("docker.io", name),
    };
    let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let library = if registry == "docker.io" && !repository.contains('/') { "library/" } else { "" };
    (is_registry(registry) && is_repository(repository) && is_tag(tag))
        .then(|| format!("{registry}/{library}{repository}:{tag}"))
}

/// Returns true if `text` has the form of a registry's host, with or without a port.
pub(super) fn is_registry(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c))
}

/// Returns true if `text` is a valid repository path, such as `library/app`.
pub(super) fn is_repository(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.split('/')
        .all(|part| part.starts_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c)))
}

/// Returns true if `text` is a valid tag.
pub(super) fn is_tag(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= 128 && text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || ".-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_a_kubelet_completes_them() {
        for (short, full) in [
            ("app", "docker.io/library/app:latest"),
            ("team/app:1.2", "docker.io/team/app:1.2"),
            ("docker.io/app:V1", "docker.io/library/app:V1"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000/a/b:c", "localhost:5000/a/b:c"),
        ] {
            assert_eq!(full_name(short).as_deref(), Some(full));
        }
        for wrong in ["", "App", "app:", "a b", "example.test/../x", "--help", "-x.y/app"] {
            assert_eq!(full_name(wrong), None, "{wrong}");
        }
    }
}
