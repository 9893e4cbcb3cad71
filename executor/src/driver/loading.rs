//! Before a function is loaded on request, it and all that it refers to are read afresh, since the
//! watches may lag behind the write that asked. The reading is done apart from the driver's loop.

use std::collections::HashMap;
use std::time::Instant;

use fissile_model::ObjectName;
use fissile_model::link::Failure;
use fissile_store::{Change, Error, Record, Version};

use super::{Driver, Event, LoadReply};
use crate::catalog::Collection;

/// Each tells what the next has to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Round {
    Function,
    Code,
    Configuration,
}

/// How far each watch had come when it last removed something: in one namespace, or by a listing.
/// What was read and is no newer would bring a deleted object back, and has been seen if it exists.
#[derive(Default)]
pub(super) struct Horizons(HashMap<(&'static str, Option<String>), Version>);

impl Horizons {
    pub fn note(&mut self, collection: Collection, change: &Change) {
        let namespace = match change {
            Change::Put(_) => return,
            Change::Delete(record) => Some(record.namespace.clone()),
            Change::Reset(_) => None,
        };
        self.0.insert((collection.plural(), namespace), change.version());
    }

    fn is_news(&self, collection: Collection, record: &Record) -> bool {
        let mut scopes = [None, Some(record.namespace.clone())].into_iter();
        scopes.all(|scope| self.0.get(&(collection.plural(), scope)) < Some(&record.version))
    }
}

impl Driver {
    pub(super) fn read_for_load(&self, function: ObjectName, reply: LoadReply, round: Round) {
        let (wanted, store, events) =
            (self.wanted(&function, round), self.store.clone(), self.events.clone());
        tokio::spawn(async move {
            let mut records = Vec::new();
            for (collection, name) in wanted {
                match store.get(collection.plural(), &function.namespace, &name).await {
                    Ok(record) => records.push((collection, record)),
                    Err(Error::NotFound) if round != Round::Function => {}
                    Err(error) => return drop(reply.send(Err(Failure::new(error)))),
                }
            }
            let _ = events.send(Event::Read(function, reply, records, round)).await;
        });
    }

    pub(super) fn go_on_loading(
        &mut self,
        function: ObjectName,
        reply: LoadReply,
        records: Vec<(Collection, Record)>,
        round: Round,
    ) {
        for (collection, record) in records {
            if self.horizons.is_news(collection, &record) {
                self.stored(collection, Change::Put(record));
            }
        }
        match round {
            Round::Function => self.read_for_load(function, reply, Round::Code),
            Round::Code => self.read_for_load(function, reply, Round::Configuration),
            Round::Configuration => {
                self.last_ticket += 1;
                self.tickets.insert(self.last_ticket, reply);
                self.scheduler.load(&function, self.last_ticket, Instant::now());
            }
        }
    }

    fn wanted(&self, name: &ObjectName, round: Round) -> Vec<(Collection, String)> {
        match (round, self.catalog.functions.get(name)) {
            (Round::Function, _) => vec![(Collection::Functions, name.name.clone())],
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
