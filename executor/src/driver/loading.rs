//! Before a function is loaded on request, it and all that it refers to are read afresh, since the
//! watches may lag behind the write that asked. The reading is done apart from the driver's loop.

use std::time::Instant;

use fissile_link::{Failure, Warming};
use fissile_model::ObjectName;
use fissile_store::{Error, Record};

use super::{Driver, Event, LoadReply};
use crate::catalog::{Arrival, Collection};

/// Each tells what the next has to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Round {
    Function,
    Code,
    Configuration,
}

impl Driver {
    pub(super) fn read_for_load(&self, order: Warming, reply: LoadReply, round: Round) {
        let (wanted, store, events) =
            (self.wanted(&order.callee, round), self.store.clone(), self.events.clone());
        tokio::spawn(async move {
            let mut records = Vec::new();
            for (collection, name) in wanted {
                match store.get(collection.plural(), &order.callee.namespace, &name).await {
                    Ok(record) => records.push((collection, record)),
                    Err(Error::NotFound) if round != Round::Function => {}
                    Err(error) => return drop(reply.send(Err(Failure::new(error)))),
                }
            }
            let _ = events.send(Event::Read(order, reply, records, round)).await;
        });
    }

    pub(super) fn go_on_loading(
        &mut self,
        order: Warming,
        reply: LoadReply,
        records: Vec<(Collection, Record)>,
        round: Round,
    ) {
        for (collection, record) in records {
            let changed = self.catalog.take(collection, Arrival::Read(record));
            self.replan(collection, &changed);
        }
        match round {
            Round::Function => self.read_for_load(order, reply, Round::Code),
            Round::Code => self.read_for_load(order, reply, Round::Configuration),
            Round::Configuration => {
                self.last_ticket += 1;
                self.tickets.insert(self.last_ticket, reply);
                self.scheduler.load(&order, self.last_ticket, Instant::now());
            }
        }
    }

    fn wanted(&self, name: &ObjectName, round: Round) -> Vec<(Collection, String)> {
        match (round, self.catalog.runnable(name).as_deref()) {
            (Round::Function, _) => {
                let version = name.qualifier().map(|it| (Collection::Versions, it.into()));
                [(Collection::Functions, name.function().name)].into_iter().chain(version).collect()
            }
            (_, None) => Vec::new(),
            (Round::Code, Some(function)) => vec![
                (Collection::Environments, function.spec.environment.name.clone()),
                (Collection::Packages, function.spec.package.packageref.name.clone()),
            ],
            (Round::Configuration, Some(function)) => {
                let Ok(blueprint) = self.catalog.blueprint(function) else { return Vec::new() };
                let (secrets, config_maps) = blueprint.configuration();
                let secrets = secrets.into_iter().map(|name| (Collection::Secrets, name.into()));
                secrets
                    .chain(
                        config_maps.into_iter().map(|name| (Collection::ConfigMaps, name.into())),
                    )
                    .collect()
            }
        }
    }
}
