//! Addons from a git repository.

use settle_testbed::{Cluster, GitServer, Outcome, Sandbox, registry::PASSWORD, tools};

use super::{values, write_chart, write_manifest};
use crate::SETTLE;

#[test]
fn a_folder_is_manifests_a_kustomization_or_a_chart_at_any_kind_of_ref() {
    let cluster = Cluster::shared(SETTLE, "git-kinds");
    cluster.use_programs(&tools::HELM);
    cluster.use_programs(&tools::KUSTOMIZE);
    let server = GitServer::start(&cluster, None);
    let commit = |value: &str| {
        write_manifest(&cluster, "repo/plain/deeper", "plain", value);
        write_manifest(&cluster, "repo/base", "built", value);
        write_manifest(&cluster, "repo/some", "picked", value);
        write_chart(&cluster, "repo/chart", "1.0.0", value);
        server.commit(&cluster)
    };
    cluster.write("repo/.gitattributes", "*.yaml export-ignore\n");
    cluster.write("repo/plain/.github/workflow.yaml", "on: push");
    cluster.write("repo/some/other.yaml", "not: a manifest");
    cluster.write("repo/base/kustomization.yaml", "resources: [built.yaml]");
    cluster.write("repo/overlay/kustomization.yaml", "resources: [../base]");
    cluster.write("values.yaml", "suffix: -own");
    let first = commit("first");
    commit("tagged");
    cluster.shell("cd repo; git tag light; git branch v1 HEAD~");
    write_manifest(&cluster, "repo/plain/deeper", "plain", "newest");
    cluster.shell("cd repo; git commit -qam newest");

    let url = &server.url;
    let addons = [
        format!("name: plain, git: {{url: '{url}', path: plain}}"),
        format!("name: built, git: {{url: '{url}', ref: v1, path: overlay}}"),
        format!("name: picked, git: {{url: '{url}', ref: '{first}'}}, manifests: ['some/p*.yaml']"),
        format!("name: found, git: {{url: '{url}', ref: light, path: chart}}"),
        "name: named, git: {url: ./repo, ref: refs/heads/v1}, helm: {chart: chart, valuesFiles: [values.yaml]}".into(),
    ];
    cluster.addons("git-kinds", &addons.map(|addon| format!("{{namespace: git-kinds, {addon}}}")).join(", "));
    cluster.settle("up -f git-kinds.yaml -vv").exits(0).never_says(PASSWORD);
    assert_eq!(
        values(&cluster, &["plain", "built", "picked", "found", "named"]),
        "newest tagged first tagged first-own"
    );
    // A hook of another repository has these set.
    let mut in_hook = cluster.command("plan -f git-kinds.yaml --exit-code");
    Outcome::of(in_hook.env("GIT_DIR", "elsewhere").env("GIT_OBJECT_DIRECTORY", "elsewhere")).exits(0);
}

#[test]
fn a_url_a_ref_or_a_path_smuggles_nothing_and_a_mistake_is_named() {
    let sandbox = Sandbox::new(SETTLE);
    let server = GitServer::start(&sandbox, None);
    write_manifest(&sandbox, "repo/good", "good", "");
    write_manifest(&sandbox, "outside", "private", "");
    sandbox.write("repo/bad/broken.yaml", "kind: [");
    sandbox.shell(
        "mkdir repo/linked; ln -s $PWD/outside/private.yaml repo/linked/a.yaml; ln -s $PWD/outside repo/door",
    );
    server.commit(&sandbox);
    // Even a user who lets git run commands is safe from a cluster file.
    sandbox.shell("git config --global protocol.ext.allow always");
    let (url, touch) = (&server.url, format!("touch {}", sandbox.path("pwned").display()));
    let not_a_url = "is not the URL of a repository";
    for (source, cause) in [
        (format!("{{url: '--upload-pack={touch}', ref: main}}"), not_a_url),
        (format!("'ext::sh -c {}'", touch.replace(' ', "% ")), not_a_url),
        (format!("'ssh://-oProxyCommand={touch}/repo'"), not_a_url),
        (format!("'git@-oProxyCommand={touch}:repo'"), not_a_url),
        (format!("'./repo; {touch}'"), "git cannot fetch"),
        (format!("'./$({touch})'"), "git cannot fetch"),
        (
            format!("{{url: ./repo, ref: '--upload-pack={}'}}", touch.replace(' ', "${IFS:-}")),
            "is not a branch, a tag or a commit",
        ),
        ("{url: ./repo, ref: 'main:refs/heads/x'}".into(), "is not a branch, a tag or a commit"),
        ("{url: ./repo, ref: 'main;touch$IFS.pwned'}".into(), "has no branch or tag"),
        ("{url: ./repo, path: ../outside}".into(), "is not a path within"),
        ("./repo, manifests: [/etc]".into(), "is not a path within"),
        ("./repo, helm: {chart: ../chart}".into(), "is not a path within"),
        ("{url: ./repo, path: linked}".into(), "cannot read ./repo//linked/a.yaml"),
        ("{url: ./repo, path: door}".into(), "has no `door`"),
        (format!("'{}'", url.replace("://", "://ann:hunter2@")), "holds a password"),
        (format!("'{}'", url.replace("://", "://hunter2@")), "git cannot fetch"),
        (format!("{{url: '{url}', ref: abc1234}}"), "write a commit's hash in full"),
        (format!("{{url: '{url}', ref: '{}'}}", "a".repeat(40)), "has no commit aaaa"),
        (format!("{{url: '{url}', path: bad}}"), "/repo//bad/broken.yaml:1: invalid YAML"),
    ] {
        sandbox.cluster_file("c", &format!("{{addons: [{{name: a, git: {source}}}]}}"));
        sandbox.settle("template -f c.yaml").exits(2).says(cause).never_says("private").never_says("hunter2");
        assert_eq!(sandbox.shell("find . -name '*pwned*'"), "", "{source}");
    }
}
