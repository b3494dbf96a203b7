//! A controller's RBAC, and its errors in a failed test.

use std::{io, sync::Arc};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use rstest::rstest;
use towtank::{
    ErrorKind, Objects, Result, Tank, hours,
    kube::{
        Api, Client, ResourceExt,
        api::ObjectMeta,
        runtime::{Controller, controller::Action, watcher},
    },
    minutes, seconds,
};

use super::{MAP, bare};
use crate::support::assert_in_order;

#[derive(Debug, thiserror::Error)]
#[error("cannot mirror")]
struct Unmirrored(#[source] tower::BoxError);

/// Makes a Secret for each ConfigMap of its namespace, but for one called `broken`.
fn mirror(client: Client, logs: bool) -> impl Stream<Item = Result<impl Sized, impl std::error::Error>> + Send {
    let reconcile = async |map: Arc<ConfigMap>, client: Arc<Client>| {
        if map.name_any() == "broken" {
            return Err(Unmirrored(io::Error::other("the vault is sealed").into()));
        }
        let secret = Secret {
            metadata: ObjectMeta { name: Some(map.name_any()), ..ObjectMeta::default() },
            ..Secret::default()
        };
        let secrets = Api::default_namespaced(Client::clone(&client));
        secrets.create(&Default::default(), &secret).await.map_err(|error| Unmirrored(error.into()))?;
        Ok(Action::await_change())
    };
    let error_policy = move |map: Arc<ConfigMap>, error: &Unmirrored, _| {
        if logs {
            tracing::warn!(map = %map.name_any(), "{error}");
        }
        Action::requeue(seconds(20))
    };
    Controller::new(Api::default_namespaced(client.clone()), watcher::Config::default()).run(
        reconcile,
        error_policy,
        Arc::new(client),
    )
}

async fn grant(tank: &Tank, name: &str, resource: &str, verbs: &str) -> Result {
    let head = format!("apiVersion: rbac.authorization.k8s.io/v1, metadata: {{name: {name}, namespace: lab}}");
    tank.apply(&format!(
        "{{kind: Role, {head}, rules: [{{apiGroups: [''], resources: [{resource}], verbs: [{verbs}]}}]}}"
    ))
    .await?;
    let role = format!("{{apiGroup: rbac.authorization.k8s.io, kind: Role, name: {name}}}");
    let account = "{kind: ServiceAccount, name: mirror, namespace: lab}";
    tank.apply(&format!("{{kind: RoleBinding, {head}, roleRef: {role}, subjects: [{account}]}}")).await
}

#[test]
fn a_service_account_may_do_only_what_it_is_granted() -> Result {
    towtank::run(bare(), async |tank| {
        let add = async |account| {
            tank.controller("mirror").service_account("lab", account).run_stream(|it| mirror(it, false)).await
        };
        tank.apply("{apiVersion: v1, kind: Namespace, metadata: {name: lab}}").await?;
        tank.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: mirror, namespace: lab}}").await?;
        tank.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: lab}}").await?;
        let typo = add("miror").await.unwrap_err().to_string();
        assert_in_order(&typo, &["there is no ServiceAccount lab/miror", "did you mean `mirror`?"]);

        add("mirror").await?;
        let (mirrored, user) =
            (Objects::of("Secret").in_namespace("lab").count(1), r#"User "system:serviceaccount:lab:mirror""#);
        let blind = tank.expect(&mirrored).await.unwrap_err().to_string();
        assert_in_order(
            &blind,
            &[r#"the controller "mirror" was refused at 0s: 403"#, user, r#"cannot list resource "configmaps""#],
        );

        grant(tank, "read", "configmaps", "list, watch").await?;
        let idle = tank.wait_until(&mirrored, hours(2)).await.unwrap_err().to_string();
        assert_in_order(&idle, &[user, r#"cannot create resource "secrets""#, "had an error", "cannot mirror"]);

        grant(tank, "write", "secrets", "create").await?;
        tank.wait_until(&mirrored, minutes(1)).await
    })
}

#[rstest]
#[case::stream(
    true,
    false,
    "had an error 4 times, last at 1m0s: reconciler for object ConfigMap.v1./broken.default failed: cannot mirror: the vault is sealed"
)]
#[case::logged(false, true, "logged 4 times, last at 1m0s: cannot mirror map=broken")]
#[case::dropped(false, false, "retried a failed reconcile 3 times, last at 1m0s: ConfigMap.v1./broken.default; to see")]
fn reconcile_errors_show_in_a_failure(#[case] is_stream: bool, #[case] logs: bool, #[case] expected: &str) {
    let error = towtank::run(bare(), async |tank| {
        tank.apply(&MAP.replace("name: a", "name: broken")).await?;
        match is_stream {
            true => tank.controller("mirror").run_stream(move |client| mirror(client, logs)).await?,
            false => tank.add_controller("mirror", move |client| mirror(client, logs).for_each(async |_| {})).await,
        }
        tank.wait_until(&Objects::of("Secret").exist(), minutes(1)).await
    });
    let error = error.unwrap_err().to_string();
    assert!(error.contains(&format!(r#"= the controller "mirror" {expected}"#)), "{error}");
    assert_eq!(error.matches("the controller").count(), 1, "{error}");
}

#[test]
fn a_sweep_groups_failures_whatever_their_controllers_met() {
    let sweep = towtank::sweep(&bare(), 0..4, async |tank| {
        tank.controller("mirror").run_stream(|client| mirror(client, false)).await?;
        tank.api_faults("{errors: 0.7}")?;
        tank.apply(MAP).await?;
        tank.wait_until(&Objects::of("Secret").count(2), hours(1)).await
    });
    assert_eq!(sweep.results().len(), 1, "{sweep}");
    assert!(sweep.results()[0].text.contains("had an error"), "{sweep}");
}

#[test]
fn a_controller_that_ends_with_an_error_ends_the_run() {
    let start = async |client| -> anyhow::Result<_> { Ok(Api::<Secret>::default_namespaced(client).get("key").await?) };
    let error = towtank::run(bare(), async |tank| tank.controller("picky").run(start).await).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cluster);
    assert_in_order(
        error.message(),
        &[r#"the controller "picky" has ended with an error"#, r#"secrets "key" not found"#],
    );
}
