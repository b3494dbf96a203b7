//! Reads and awaits objects as the test's own types.

use std::{panic::Location, time::Duration};

use kube::runtime::wait::Condition;
use serde::de::DeserializeOwned;

use super::Tank;
use crate::{
    analysis::claims::Trial,
    error::Result,
    input::{Objects, Predicate, read_as},
};

impl Tank {
    /// The objects, in order of namespace and name.
    pub async fn get<K: DeserializeOwned>(&self, objects: &Objects<K>) -> Result<Vec<K>> {
        self.settle().await;
        self.running.admin.select(&objects.read_as()).await?.1.iter().map(read_as).collect()
    }

    /// The only object that is chosen.
    ///
    /// # Errors
    ///
    /// If there is none, or more than one.
    pub async fn get_one<K: DeserializeOwned>(&self, objects: &Objects<K>) -> Result<K> {
        loop {
            self.expect(&objects.count(1)).await?;
            // On a real target it can go between the two.
            if let Some(object) = self.get(objects).await?.pop() {
                return Ok(object);
            }
        }
    }

    /// Lets time pass until one of kube's [`Condition`]s holds for all the objects, and gives them as they are then.
    ///
    /// It stands in for kube's own `await_condition`, which would wait for ever on a clock that stands still. While
    /// no object is chosen the condition is asked about `None`, so `conditions::is_deleted` works.
    ///
    /// # Errors
    ///
    /// Says what is true instead, if it does not hold `within` that long.
    #[track_caller]
    pub fn await_condition<K: DeserializeOwned>(
        &self,
        objects: &Objects<K>,
        condition: impl Condition<K>,
        within: Duration,
    ) -> impl Future<Output = Result<Vec<K>>> {
        let written_at = Location::caller();
        async move {
            let holds = async || -> Result<bool> {
                let found = self.get(objects).await?;
                let all = found.iter().all(|object| condition.matches_object(Some(object)));
                Ok(all && (!found.is_empty() || condition.matches_object(None)))
            };
            self.settle().await;
            Trial::of(&objects.exist(), self.view()).await?;
            self.pass_time_until(within, holds).await?;
            self.allow_for_lag(holds).await?;

            // A condition may borrow, which no expectation can. So one is made of its verdicts, and judged as usual.
            let (mut found, mut unmet) = (Vec::new(), Vec::new());
            for object in self.running.admin.select(&objects.read_as()).await?.1 {
                let typed = read_as(&object)?;
                if !condition.matches_object(Some(&typed)) {
                    unmet.push(serde_json::Value::from(&object["metadata"]["uid"]));
                }
                found.push(typed);
            }
            if !found.is_empty() && unmet.is_empty() {
                return Ok(found);
            }
            let is_absent = found.is_empty();
            let claim = if is_absent && condition.matches_object(None) { objects.count(0) } else { objects.exist() };
            let verdicts = move |object: &serde_json::Value| !is_absent && !unmet.contains(&object["metadata"]["uid"]);
            self.expect(&claim.satisfying(Predicate::new(written_at, verdicts))).await.map(|()| found)
        }
    }
}
