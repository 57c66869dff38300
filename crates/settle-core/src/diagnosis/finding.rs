//! What a diagnosis finds, and the kubectl commands that let the user look further.

use serde_json::Value;

use crate::{Cause, ObjectId, text::shell_word};

/// One cause of an object's not being ready.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// The cause as it will be reported. The caller has yet to fetch its log and to mask secrets in its text.
    pub cause: Cause,
    /// Whether waiting cannot help, because only a change to the workload can fix it.
    pub is_unrecoverable: bool,
    /// The container log that would explain more.
    pub log: Option<Log>,
    /// The Secrets whose values may appear in the reason or the log, and must be masked.
    pub secrets: Vec<ObjectId>,
    /// A key for the kind of trouble. Of several findings with the same topic, such as one for each replica,
    /// only the first is kept.
    pub topic: String,
}

/// Identifies the log of one container in a finding's pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Log {
    pub container: String,
    /// Whether it is the log of the container's previous run, as with `kubectl logs --previous`.
    pub previous: bool,
}

impl Finding {
    pub(super) fn new(object: &Value, topic: &str, reason: impl Into<String>) -> Self {
        let cause = Cause::new(ObjectId::of(object), reason.into());
        Self { cause, is_unrecoverable: false, log: None, secrets: Vec::new(), topic: topic.into() }
    }

    /// Returns a kubectl command that shows more: the container's log if there is one, or else the object's
    /// description.
    pub fn hint(&self) -> String {
        let Some(Log { container, previous }) = &self.log else {
            return describe_command(&self.cause.object);
        };
        let ObjectId { namespace, name, .. } = &self.cause.object;
        let [namespace, name, container] = [namespace, name, container].map(|word| shell_word(word));
        let flag = if *previous { " --previous" } else { "" };
        format!("kubectl logs -n {namespace} {name} -c {container}{flag}")
    }
}

/// Returns the `kubectl describe` command for an object, quoted for a shell.
pub fn describe_command(id: &ObjectId) -> String {
    kubectl("describe", id)
}

/// Returns the `kubectl delete` command for an object, quoted for a shell.
pub fn delete_command(id: &ObjectId) -> String {
    kubectl("delete", id)
}

fn kubectl(verb: &str, id: &ObjectId) -> String {
    let namespace =
        if id.namespace.is_empty() { String::new() } else { format!(" -n {}", shell_word(&id.namespace)) };
    format!("kubectl {verb}{namespace} {}", shell_word(&id.short()))
}
