//! Finds the kind that a trigger names, as `kubectl` would.

use std::time::Duration;

use kube::Client;
use tokio::time::timeout;

use super::failed;
use crate::status::Problem;

/// kube answers a 503 by asking again, for minutes.
const GROUP_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Kind {
    pub api_version: String,
    pub name: String,
    /// Of its collection in the namespace.
    pub path: String,
}

pub(super) async fn find(client: &Client, given: &str, namespace: &str) -> Result<Kind, Problem> {
    let lowered = given.to_ascii_lowercase();
    let (name, group) = lowered.split_once('.').map_or((&*lowered, None), |(a, b)| (a, Some(b)));
    let groups = client.list_api_groups().await.map_err(failed)?.groups.into_iter();
    let groups = groups.filter(|it| group.is_none_or(|group| group == it.name));
    let versions = groups.filter_map(|it| Some(it.preferred_version?.group_version));
    for api_version in group.is_none().then(|| "v1".to_owned()).into_iter().chain(versions) {
        let (root, listed) = match &*api_version {
            "v1" => ("api", client.list_core_api_resources("v1").await),
            // A group that an extension serves may be down for good.
            other if group.is_none() => {
                match timeout(GROUP_PATIENCE, client.list_api_group_resources(other)).await {
                    Err(_) | Ok(Err(kube::Error::Api(_))) => continue,
                    Ok(listed) => ("apis", listed),
                }
            }
            other => ("apis", client.list_api_group_resources(other).await),
        };
        let resources = listed.map_err(failed)?.resources;
        let Some(found) = resources.into_iter().find(|it| {
            let mut names = [&it.name, &it.kind].into_iter().chain(it.short_names.iter().flatten());
            !it.name.contains('/') && names.any(|known| known.eq_ignore_ascii_case(name))
        }) else {
            continue;
        };
        return Err(failed(match &*found.name {
            "secrets" if root == "api" => "Secrets cannot be watched".into(),
            plural if !found.namespaced => {
                format!("{plural} are in no namespace, and a watch stays in its own")
            }
            plural => {
                let path = format!("/{root}/{api_version}/namespaces/{namespace}/{plural}");
                return Ok(Kind { api_version, name: found.kind, path });
            }
        }));
    }
    Err(failed(format!("the cluster has no kind called '{given}'")))
}
