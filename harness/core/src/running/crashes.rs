//! Disturbs controllers: faults of the API, and crashes.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use towtank_runtime::{Manager, journal::Note, later};

use super::{
    Running,
    remarks::{Crashed, nothing},
    runner::{Dispatcher, Trouble},
    systems,
};
use crate::{error::Result, input::ApiFaults};

/// How long a controller that crashes by chance stays down.
const DOWNTIME: Duration = Duration::from_secs(1);

impl Running {
    pub async fn crash(&self, controller: &str, downtime: Duration) -> Result {
        for name in systems::named(controller, &self.systems.running())? {
            crash(&self.systems.manager, &self.runner.dispatcher, name, downtime);
        }
        self.runner.settle().await;
        Ok(())
    }

    pub fn disturb(&self, faults: &ApiFaults) -> Result {
        let (manager, running) = (self.systems.manager.clone(), self.systems.running());
        let struck: Vec<_> =
            faults.controllers.iter().map(|name| systems::named(name, &running)).collect::<Result<_>>()?;
        let trouble = Trouble {
            struck: (!struck.is_empty()).then(|| struck.concat()),
            until: faults.duration.map_or(Timestamp::MAX, |duration| later(self.runner.clock.now(), duration.0)),
            rng: manager.rng(&format!("faults from {}", self.runner.clock.now())),
            faults: faults.clone(),
        };
        let dispatcher = self.runner.dispatcher.clone();
        let crash_sender = move |sender: &str| {
            manager
                .names()
                .into_iter()
                .find(|name| *name == sender)
                .inspect(|name| crash(&manager, &dispatcher, name, DOWNTIME))
                .is_some()
        };
        self.runner.dispatcher.disturb(trouble, Box::new(crash_sender));
        Ok(())
    }
}

fn crash(manager: &Manager, dispatcher: &Dispatcher, name: &'static str, downtime: Duration) {
    manager.crash(name, downtime);
    dispatcher.incarnations.crash(name);
    let what = Arc::new(Crashed { downtime });
    manager.journal().note(Note { at: manager.clock().now(), actor: name, subject: nothing(), what });
}
