//! An upgrade with hooks that is killed partway.

use settle_testbed::{eventually, manifests::*, rounds, seed, tools};

use super::Chart;

#[test]
fn after_a_kill_at_any_request_the_next_run_of_either_tool_succeeds() {
    let hook = |name: &str, event: &str| {
        let policy = "helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'";
        job(
            &format!("{name}, annotations: {{helm.sh/hook: {event}, {policy}}}"),
            "",
            "args: ['{{ .Values.round }}']",
            "",
        )
    };
    let template = hook("before", "pre-upgrade")
        + &hook("after", "post-upgrade")
        + &secret(
            "password",
            r#"password: '{{ (lookup "v1" "Secret" .Release.Namespace "password" | dig "data" "password" (uuidv4 | b64enc)) | b64dec }}'"#,
        )
        + &config_map("round-{{ .Values.round }}", "")
        + &workload("Deployment", "app", "", "args: ['{{ .Values.round }}']", "");
    let chart = Chart::new("killed-chart", &[("templates/all.yaml", &template)]);
    let old_helm = tools::install(&tools::HELM).join("helm");
    chart.apply("--set-value round=first").exits(0);
    let password = chart.secret("password", "password");

    // With -v, each request is a line. The points are spread over the writes of a whole upgrade.
    let upgrade =
        |round: &str| chart.start(&format!("apply --chart ./shop --name shop -v --set-value round={round}"));
    let writes = |log: &str| {
        let is_write =
            |line: &&str| ["POST ", "PUT ", "PATCH ", "DELETE "].iter().any(|verb| line.contains(verb));
        log.lines()
            .filter(is_write)
            .filter(|line| !line.contains("dryRun") && !line.contains("selfsubject"))
            .count()
    };
    let all_writes = writes(&upgrade("second").finish().exits(0).stderr);
    assert!(all_writes > 10, "{all_writes}");

    let mut random = fastrand::Rng::with_seed(seed(17));
    let mut left_failed = 0;
    for round in 0..rounds(6) {
        let point = random.usize(1..all_writes);
        let mut run = upgrade(&round.to_string());
        eventually("the run has come far enough", || {
            (!run.is_running() || writes(&run.output().stderr) >= point).then_some(())
        });
        drop(run);
        let newest = chart.history().pop().unwrap();
        assert!(["deployed", "failed"].contains(&newest.as_str()), "{newest} after write {point}");
        left_failed += usize::from(newest == "failed");
        let was_recorded =
            chart.helm("get manifest shop").exits(0).stdout.contains(&format!("round-{round}"));

        let by_helm = format!("upgrade shop ./shop --set round={round}");
        let next = match round % 3 {
            0 => upgrade(&round.to_string()).finish(),
            1 => chart.helm(&by_helm),
            _ => settle_testbed::Outcome::of(&mut chart.program(&old_helm, &by_helm)),
        };
        next.exits(0);
        assert_eq!(chart.history().iter().filter(|status| *status == "deployed").count(), 1);
        assert_eq!(chart.history().pop().unwrap(), "deployed");
        assert_eq!(
            chart.kubectl("get cm -l app.kubernetes.io/managed-by -o name"),
            format!("configmap/round-{round}\n")
        );
        assert_eq!(chart.secret("password", "password"), password);
        if !was_recorded {
            // Settle prunes nothing that Helm alone has added, so it must apply this round's ConfigMap before the next.
            upgrade(&round.to_string()).finish().exits(0);
        }
    }
    println!("{left_failed} kills came between the first and the last write of the record");
    assert!(left_failed > 0);
}
