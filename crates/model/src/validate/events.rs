//! The rules for timers, message queue triggers, watches and a function's async calls.

use std::time::Duration;

use super::{Findings, NO_EFFECT, Validate};
use crate::retries::LONGEST_PAUSE;
use crate::{
    Broker, Destination, FunctionReference, Invocation, Method, QueueTrigger, Schedule,
    TimeTrigger, WatchTrigger, parse_duration, setting_key,
};

const LONGEST_SUBPATH: usize = 2048;
const OLDEST_CALL: Duration = Duration::from_secs(7 * 24 * 3600);

impl Validate for TimeTrigger {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::subdomain);
        findings.read(&self.metadata, self.read_settings().2, &[]);
        findings.one_function("spec.functionref", &spec.functionref);
        if let Err(problem) = Schedule::parse(&spec.cron) {
            findings.error("spec.cron", problem);
        }
        let methods = Method::NAMED.into_iter().filter(|method| *method != Method::Connect);
        let methods: Vec<_> = methods.map(Method::as_str).collect();
        findings.one_of("spec.method", &self.method(), &methods);
        let path = spec.subpath.split('?').next().unwrap_or_default();
        let is_escape =
            |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        findings.require(
            spec.subpath.len() <= LONGEST_SUBPATH
                && !spec.subpath.contains(|c: char| c.is_control() || c == '#')
                && path.split('%').skip(1).all(is_escape),
            "spec.subpath",
            "must be a path of at most 2048 bytes, without '#', control characters or a lone '%'",
        );
        findings.without_effect("spec", &spec.extra);
    }
}

impl Validate for QueueTrigger {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::subdomain);
        findings.read(&self.metadata, self.read_pace().2, &[]);
        findings.one_function("spec.functionref", &spec.functionref);
        findings.one_of("spec.mqtkind", &spec.mqtkind, &["keda", "fission"]);
        findings.require(!spec.topic.is_empty(), "spec.topic", "is required");
        findings.not_negative("spec.maxRetries", spec.max_retries);
        let is_plain = !spec.content_type.contains(char::is_control);
        findings.require(is_plain, "spec.contentType", "must not hold control characters");
        if !spec.secret.is_empty() {
            findings.subdomain("spec.secret", &spec.secret);
            findings.secret_name("spec.secret", &spec.secret);
        }
        match self.broker() {
            Ok(broker) => findings.broker(self, broker),
            Err(advice) => findings.warn_if(true, "spec.messageQueueType", &advice),
        }
        // Fission's CLI writes these values unless it is told others.
        for (field, given, usual) in [
            ("spec.pollingInterval", spec.polling_interval, 30),
            ("spec.cooldownPeriod", spec.cooldown_period, 300),
            ("spec.minReplicaCount", spec.min_replica_count, 0),
            ("spec.maxReplicaCount", spec.max_replica_count, 100),
        ] {
            let message = "is KEDA's, and has no effect: fissile/concurrency bounds the calls";
            findings.warn_if(given.is_some_and(|it| it != usual && it != 0), field, message);
        }
        findings.without_effect("spec", &spec.extra);
    }
}

impl Validate for WatchTrigger {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::subdomain);
        findings.read(&self.metadata, self.read_retries().1, &[]);
        findings.one_function("spec.functionref", &spec.functionref);
        findings.same_namespace("spec.namespace", &spec.namespace, &self.metadata);
        let kind = spec.r#type.to_ascii_lowercase();
        findings.subdomain("spec.type", &kind);
        let message = "Secrets cannot be watched: their values would be copied to the queue";
        findings.require(!["secret", "secrets"].contains(&&*kind), "spec.type", message);
        let is_word = |text: &str| {
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
            text.len() <= 253 && text.bytes().all(allowed)
        };
        for (key, value) in &spec.labelselector {
            let is_key = key.splitn(2, '/').all(|part| !part.is_empty() && is_word(part));
            let message = "must be a label, of letters, digits, '.', '_' and '-'";
            let field = format!("spec.labelselector.{key}");
            findings.require(is_key && is_word(value) && value.len() <= 63, &field, message);
        }
        findings.without_effect("spec", &spec.extra);
    }
}

/// Whether a topic is `name`, or is a NATS subject with wildcards that match it.
fn covers(topic: &str, name: &str) -> bool {
    let mut words = name.split('.');
    for pattern in topic.split('.') {
        match words.next() {
            Some(_) if pattern == ">" => return true,
            Some(word) if pattern == "*" || pattern == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}

impl Findings {
    fn one_function(&mut self, field: &str, reference: &FunctionReference) {
        self.one_of(&format!("{field}.type"), &reference.r#type, &[FunctionReference::BY_NAME]);
        self.callee(field, reference);
        self.without_effect(field, &reference.extra);
    }

    pub(super) fn callee(&mut self, field: &str, reference: &FunctionReference) {
        let FunctionReference { name, alias, version, .. } = reference;
        self.label(&format!("{field}.name"), name);
        self.require(
            alias.is_empty() || version.is_empty(),
            field,
            "has both an alias and a version",
        );
        for (member, given) in [("alias", alias), ("version", version)] {
            if !given.is_empty() && !crate::callee::is_version_of(name, given) {
                self.label(&format!("{field}.{member}"), given);
            }
        }
    }

    fn topic(&mut self, field: &str, broker: Broker, name: &str, is_read: bool) {
        if let Some(rule) = broker.topic_rule(name, is_read) {
            self.error(field, format!("'{}' must be {rule}", name.escape_debug()));
        }
    }

    fn broker(&mut self, trigger: &QueueTrigger, broker: Broker) {
        let spec = &trigger.spec;
        for (field, name, is_read) in [
            ("spec.topic", &spec.topic, true),
            ("spec.respTopic", &spec.resp_topic, false),
            ("spec.errorTopic", &spec.error_topic, false),
        ] {
            if !name.is_empty() {
                self.topic(field, broker, name, is_read);
                let message =
                    "is among what the trigger consumes, so messages would go round for ever";
                let loops = !is_read && covers(&spec.topic, name);
                // Failed messages are sent round on purpose under Fission, which counts their rounds.
                match field {
                    "spec.errorTopic" => self.warn_if(loops, field, message),
                    _ => self.require(!loops, field, message),
                }
            }
        }
        // KEDA's scalers want the topic a second time.
        let is_repeat = |key: &str, value| ["topic", "queuename"].contains(&key) && value;
        for (name, value) in &spec.metadata {
            let key = setting_key(name);
            let is_known = broker.settings().any(|known| known.eq_ignore_ascii_case(&key));
            let is_used = is_known || is_repeat(&key, *value == spec.topic);
            self.warn_if(!is_used, &format!("spec.metadata.{name}"), NO_EFFECT);
        }
    }

    pub(super) fn invocation(&mut self, invocation: &Invocation) {
        let retry = &invocation.retry;
        let unset_or = |attempts| if attempts == 0 { 1 } else { attempts };
        self.within("spec.invocation.retry.maxAttempts", unset_or(retry.max_attempts), 1, 100);
        for (field, text, most) in [
            ("spec.invocation.retry.backoffBase", &retry.backoff_base, LONGEST_PAUSE),
            ("spec.invocation.retry.backoffCap", &retry.backoff_cap, LONGEST_PAUSE),
            ("spec.invocation.maxAge", &invocation.max_age, OLDEST_CALL),
        ] {
            let holds = text.is_empty() || parse_duration(text).is_some_and(|given| given <= most);
            let hours = most.as_secs() / 3600;
            self.require(holds, field, &format!("must be a duration such as 90s, up to {hours}h"));
        }
        let is_ordered =
            retry.backoff_base.is_empty() || invocation.retries().cap >= invocation.retries().base;
        self.require(is_ordered, "spec.invocation.retry.backoffCap", "must not be below the base");
        self.destination("spec.invocation.onSuccess", &invocation.on_success);
        self.destination("spec.invocation.onFailure", &invocation.on_failure);
        self.without_effect("spec.invocation", &invocation.extra);
        self.without_effect("spec.invocation.retry", &retry.extra);
    }

    fn destination(&mut self, field: &str, destination: &Destination) {
        match (&destination.function, &destination.topic) {
            (Some(_), Some(_)) => self.error(field, "must be a function or a topic, not both"),
            (Some(function), None) => self.one_function(&format!("{field}.function"), function),
            (None, Some(topic)) => {
                let kind = format!("{field}.topic.messageQueueType");
                self.one_of(&kind, &topic.message_queue_type, &["kafka", "statestore"]);
                let message = "there is no state store, so what goes there becomes a dead letter";
                self.warn_if(topic.message_queue_type == "statestore", &kind, message);
                self.topic(&format!("{field}.topic.topic"), Broker::Kafka, &topic.topic, false);
            }
            (None, None) => {}
        }
        self.without_effect(field, &destination.extra);
    }
}
