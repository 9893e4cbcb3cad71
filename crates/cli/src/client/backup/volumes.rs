//! The volumes of an export and of an import.

use std::fs::File;

use anyhow::Result;
use fissile_model::{Function, ObjectName};

use crate::client::Session;
use crate::client::manifest::Object;
use crate::output::{self, say};

/// Those to save, of one namespace or of all. A cluster's are claims, which its own tools back up.
pub async fn to_save(
    session: &Session,
    only: Option<&str>,
    objects: &[Object],
) -> Result<Vec<ObjectName>> {
    if session.client.info().await?.kubernetes {
        for function in objects.iter().filter_map(Object::typed::<Function>) {
            for volume in function.volumes().unwrap_or_default() {
                output::warn(format_args!(
                    "volume {} is not in the export: back its claim up with the cluster's tools",
                    function.metadata.sibling(&volume.name)
                ));
            }
        }
    }
    let wanted = session
        .client
        .volumes()
        .await?
        .into_iter()
        .filter(|it| only.is_none_or(|only| it.namespace == only));
    Ok(wanted.map(|it| ObjectName::new(&it.namespace, &it.name)).collect())
}

/// One that exists holds newer data, and stays as it is. Returns whether any is restored.
pub async fn restore(
    session: &Session,
    saved: Vec<(ObjectName, File)>,
    into: Option<&str>,
    dry_run: bool,
) -> Result<bool> {
    if saved.is_empty() {
        return Ok(false);
    }
    let (existing, is_cluster) =
        (session.client.volumes().await?, session.client.info().await?.kubernetes);
    let mut has_restored = false;
    for (volume, tar) in saved {
        let volume = ObjectName::new(into.unwrap_or(&volume.namespace), &volume.name);
        if is_cluster {
            output::warn(format_args!(
                "the content of volume {volume} is not imported into a cluster: copy it into the claim from the file's volumes/"
            ));
        } else if existing
            .iter()
            .any(|it| it.namespace == volume.namespace && it.name == volume.name)
        {
            output::warn(format_args!(
                "volume {volume} exists, and stays as it is. To restore it, delete its functions and run `fissile volume delete` first"
            ));
        } else if dry_run {
            say(format_args!("Would restore volume {volume}"));
        } else {
            session.client.upload_volume(&volume, tar).await?;
            say(format_args!("Restored volume {volume}"));
            has_restored = true;
        }
    }
    Ok(has_restored)
}
