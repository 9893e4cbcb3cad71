//! One suite for every store. With `FISSILE_TEST_CLUSTER=1` it runs on the cluster that the
//! kubeconfig names, which must have the CRDs; without it, on SQLite.
#![allow(clippy::unwrap_used)]

mod sqlite;
mod suite;

use std::panic::{AssertUnwindSafe, resume_unwind};

use fissile_store::Store;
use fissile_store::kubernetes::{Api, KubeStore};
use futures_util::FutureExt;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

async fn check(rule: impl AsyncFn(&dyn Store, &[String; 2])) {
    let namespaces = [(); 2].map(|()| format!("store-{}", uuid::Uuid::new_v4()));
    if std::env::var_os("FISSILE_TEST_CLUSTER").is_none() {
        let (store, _folder) = sqlite::open();
        return rule(&*store, &namespaces).await;
    }
    let api = Api::connect(None).await.unwrap();
    let all = kube::Api::<Namespace>::all(api.client().clone());
    for name in &namespaces {
        let namespace = serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap();
        all.create(&Default::default(), &namespace).await.unwrap();
    }
    let store = KubeStore::new(api, &namespaces);
    let outcome = AssertUnwindSafe(rule(&store, &namespaces)).catch_unwind().await;
    for name in &namespaces {
        all.delete(name, &Default::default()).await.unwrap();
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

macro_rules! rules {
    ($($rule:ident),* $(,)?) => {$(
        #[tokio::test]
        async fn $rule() {
            check(suite::$rule).await;
        }
    )*};
}

rules!(
    an_object_is_created_once_and_deleted_once,
    of_many_writers_with_one_version_exactly_one_wins,
    spec_and_status_are_written_apart_and_only_the_spec_counts_as_a_generation,
    a_watch_from_a_list_misses_nothing_and_repeats_nothing,
    a_long_list_is_whole_and_in_order_across_namespaces,
    a_name_is_never_read_as_a_path,
);
