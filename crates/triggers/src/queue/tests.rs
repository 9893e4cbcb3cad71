//! One set of rules for both queues. JetStream's is a real `nats-server`, from the PATH.

use std::process::{Child, Command, Stdio};

use super::*;
use crate::brokers::Settings;

const BOUNDS: Bounds = Bounds { calls: 6, bytes: 100_000 };

fn call(namespace: &str, body: &'static str) -> Call {
    let id = fissile_model::call::id_of(&[body.as_bytes()]);
    Call { body: body.into(), ..Call::new(id, Source::Async, ObjectName::new(namespace, "f")) }
}

fn lane(namespace: &str) -> Key {
    Key::function(&ObjectName::new(namespace, "f"))
}

async fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..1500 {
        if let Some(found) = look().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

async fn next(queue: &dyn Queue, lane: &Key) -> (Call, Box<dyn Lease>) {
    eventually(async || queue.take(lane, 1).await.unwrap().pop()).await
}

async fn until_empty(queue: &dyn Queue) {
    eventually(async || (queue.depth().await.unwrap().waiting == 0).then_some(())).await;
}

async fn a_call_is_given_out_until_it_is_done(queue: &dyn Queue) {
    queue.push(&lane("a"), &call("a", "one")).await.unwrap();
    let depth = queue.depth().await.unwrap();
    assert_eq!((depth.lanes, depth.waiting, depth.oldest.is_some()), (vec![lane("a")], 1, true));
    assert!(queue.take(&lane("b"), 5).await.unwrap().is_empty());
    let (first, lease) = next(queue, &lane("a")).await;
    assert_eq!((&first.body[..], first.delivery.attempts), (&b"one"[..], 0));
    assert!(queue.take(&lane("a"), 5).await.unwrap().is_empty());
    let began = std::time::Instant::now();
    lease.settle(Settlement::Later(1, Duration::from_millis(300))).await;
    let (again, lease) = next(queue, &lane("a")).await;
    assert!(began.elapsed() > Duration::from_millis(250));
    assert_eq!((again.id, again.delivery.attempts), (first.id, 1));
    lease.settle(Settlement::Done).await;
    until_empty(queue).await;
}

async fn a_function_has_a_share_and_a_repeat_is_dropped(queue: &dyn Queue) {
    let keyed = |body| Call { deduplicated: true, ..call("a", body) };
    let huge = Call { body: vec![0; 100_000].into(), ..call("a", "") };
    let stored = async |call: Call| {
        eventually(async || queue.push(&lane(&call.namespace), &call).await.ok()).await;
    };
    for body in ["1", "1", "2", "2", "3"] {
        stored(keyed(body)).await;
    }
    assert_eq!(queue.push(&lane("a"), &keyed("4")).await, Err(Error::Full));
    stored(call("b", "other")).await;
    next(queue, &lane("b")).await.1.settle(Settlement::Done).await;
    next(queue, &lane("a")).await.1.settle(Settlement::Done).await;
    eventually(async || (queue.depth().await.unwrap().waiting == 2).then_some(())).await;
    assert_eq!(queue.push(&lane("a"), &huge).await, Err(Error::Full));
    // The refusal has not used up its key.
    stored(keyed("4")).await;
    for body in ["2", "3", "4"] {
        let (call, lease) = next(queue, &lane("a")).await;
        assert_eq!(call.body, body);
        lease.settle(Settlement::Done).await;
    }
    until_empty(queue).await;
}

async fn a_trigger_has_one_call_out_and_one_writer_of_its_mark(queue: &dyn Queue) {
    let key = Key("trigger.a.uid".into());
    assert_eq!(queue.mark(&key).await.unwrap(), (Bytes::new(), 0));
    let revision = queue.set_mark(&key, "x".into(), Some(0)).await.unwrap();
    assert_eq!(queue.set_mark(&key, "y".into(), Some(0)).await, Err(Error::Conflict));
    let revision = queue.set_mark(&key, "z".into(), Some(revision)).await.unwrap();
    assert_eq!(queue.mark(&key).await.unwrap(), ("z".into(), revision));
    for body in ["1", "2"] {
        eventually(async || queue.push(&key, &call("a", body)).await.ok()).await;
    }
    let (_, lease) = next(queue, &key).await;
    assert!(queue.take(&key, 5).await.unwrap().is_empty());
    lease.settle(Settlement::Release).await;
    assert_eq!(next(queue, &key).await.0.body, "1");
    assert_eq!(queue.marked().await.unwrap(), std::slice::from_ref(&key));
    queue.forget(&key).await.unwrap();
    assert_eq!(queue.marked().await.unwrap(), []);
    until_empty(queue).await;
}

async fn dead_letters_are_found_by_each_filter(queue: &dyn Queue) {
    for letter in [call("a", "1"), call("b", "2"), Call { source: Source::Mq, ..call("a", "3") }] {
        queue.bury(&letter).await.unwrap();
    }
    queue.bury(&call("a", "4")).await.unwrap();
    assert_eq!(queue.bury(&call("a", "5")).await, Err(Error::Full));
    let fourth = Filter { id: Some(call("a", "4").id), ..Filter::default() };
    let (number, _) = queue.next_dead(&fourth, 0).await.unwrap().unwrap();
    assert_eq!(
        [queue.remove_dead(number).await, queue.remove_dead(number).await],
        [Ok(true), Ok(false)]
    );
    let bodies = async |filter: &Filter| {
        let (mut after, mut all) = (0, Vec::new());
        while let Some((number, letter)) = queue.next_dead(filter, after).await.unwrap() {
            after = number;
            all.extend(letter.body);
        }
        String::from_utf8(all).unwrap()
    };
    let (all, of_a) =
        (Filter::default(), Filter { namespace: Some("a".into()), ..Filter::default() });
    assert_eq!((bodies(&all).await, bodies(&of_a).await), ("123".into(), "13".into()));
    assert_eq!(bodies(&Filter { source: Some(Source::Mq), ..of_a.clone() }).await, "3");
    assert_eq!(bodies(&Filter { id: Some(call("b", "2").id), ..all.clone() }).await, "2");
    queue.remove_dead(queue.next_dead(&all, 0).await.unwrap().unwrap().0).await.unwrap();
    assert_eq!(queue.purge_dead(&of_a).await, Ok(1));
    assert_eq!((bodies(&all).await, queue.depth().await.unwrap().dead), ("2".into(), 1));
}

async fn keeps_the_rules(queue: &dyn Queue) {
    a_call_is_given_out_until_it_is_done(queue).await;
    a_function_has_a_share_and_a_repeat_is_dropped(queue).await;
    a_trigger_has_one_call_out_and_one_writer_of_its_mark(queue).await;
    dead_letters_are_found_by_each_filter(queue).await;
}

#[tokio::test]
async fn sqlite_keeps_the_rules() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_rules(&Sqlite::open(&folder.path().join("queue.db"), BOUNDS).unwrap()).await;
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn jetstream_keeps_the_rules_and_a_lower_bound_drops_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("nats-server");
    command.args(["--jetstream", "--addr", "127.0.0.1", "--port", "-1"]).stderr(Stdio::null());
    command.arg("--store_dir").arg(folder.path()).arg("--ports_file_dir").arg(folder.path());
    let server = Server(command.spawn().expect("run `make test`, which provides nats-server"));
    let ports = folder.path().join(format!("nats-server_{}.ports", server.0.id()));
    let read = || serde_json::from_slice::<serde_json::Value>(&std::fs::read(&ports).ok()?).ok();
    let url = eventually(async || read()).await["nats"][0].as_str().unwrap().to_owned();
    let open = |bounds| {
        let server = Settings::default().with("natsServer", &url);
        JetStream::new(JetStreamSettings { server, name: "test".into(), replicas: 1, bounds })
    };
    keeps_the_rules(&open(BOUNDS)).await;
    for body in ["1", "2"] {
        open(BOUNDS).push(&lane("a"), &call("a", body)).await.unwrap();
    }
    assert_eq!(open(Bounds { calls: 1, ..BOUNDS }).depth().await.unwrap().waiting, 2);
}

#[tokio::test]
async fn jetstream_connects_anew_for_a_caller_who_came_while_an_attempt_hung() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    let server = Settings::default().with("natsServer", &url);
    let settings = JetStreamSettings { server, name: "test".into(), replicas: 1, bounds: BOUNDS };
    let (queue, late) = (JetStream::new(settings), Duration::from_millis(600));
    let latecomer = async {
        let silent = listener.accept().await.unwrap();
        tokio::time::sleep(late).await;
        drop(silent);
        tokio::select! {
            _ = queue.depth() => panic!("it was given the earlier attempt's failure"),
            again = listener.accept() => drop(again.unwrap()),
        }
    };
    assert!(tokio::join!(queue.depth(), latecomer).0.is_err());
}
