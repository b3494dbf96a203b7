//! `?` on any error.

use std::{error::Error, io};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use rstest::rstest;
use towtank::{ErrorKind, Result, kube::Api};

use super::bare;

#[derive(Debug, thiserror::Error)]
#[error("cannot load the model")]
struct Unloaded(#[source] io::Error);

fn unloaded() -> Unloaded {
    Unloaded(io::Error::other("the disk is full"))
}

#[rstest]
#[case::io(|| Ok(Err(io::Error::other("the disk is full"))?), "the disk is full\n")]
#[case::serde(|| Ok(serde_json::from_str("7")?), "invalid type: integer `7`, expected unit at line 1 column 1\n")]
#[case::anyhow(|| Ok(Err(unloaded()).context("at start")?), "at start: cannot load the model: the disk is full\n")]
#[case::boxed(|| Ok(Err(Box::<dyn Error>::from(unloaded()))?), "cannot load the model: the disk is full\n")]
#[case::sendable(|| Ok(Err(tower::BoxError::from(unloaded()))?), "cannot load the model: the disk is full\n")]
#[case::text(|| Ok(None.ok_or("no status")?), "no status\n     = this is from")]
#[case::own(|| Ok(Err(unloaded())?), "cannot load the model\n     = Unloaded(Custom { kind: Other, error: \"the disk is full\"")]
fn an_error_keeps_its_causes_and_gains_its_line(#[case] fail: fn() -> Result, #[case] start: &str) {
    let error = towtank::run(bare(), async |_| fail()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Other);
    assert!(format!("{error:?}").starts_with(start), "{error}");
    assert!(error.to_string().contains(&format!("this is from {}:", file!())), "{error}");
}

#[test]
fn a_refusal_stays_one() {
    let get = async |tank: &towtank::Tank| Ok(Api::<ConfigMap>::default_namespaced(tank.client()).get("a").await?);
    let error = towtank::run(bare(), get).unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Refused, r#"configmaps "a" not found"#));
}

#[test]
fn ours_turns_into_any_other() {
    let malformed = || towtank::Cluster::from_yaml("nodePools: 3");
    let as_anyhow = || -> anyhow::Result<_> { Ok(malformed()?) };
    let as_boxed = || -> Result<_, Box<dyn Error>> { Ok(malformed()?) };
    assert_eq!(as_anyhow().unwrap_err().downcast::<towtank::Error>().unwrap().kind(), ErrorKind::Input);
    assert_eq!(as_boxed().unwrap_err().to_string(), malformed().unwrap_err().to_string());
}
