//! The Ingresses and Services of a cluster, or of files.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use fissile_model::ObjectName;
use fissile_model::ingress::{INGRESSES, Ingress, Page, SERVICES, Service};
use fissile_store::Source;
use fissile_store::kubernetes::{Api, KubeStore};
use serde_json::Value;

use crate::client::{GlobalOptions, cluster, manifest};

const API_VERSION: &str = "networking.k8s.io/v1";

#[derive(Default)]
pub struct Inventory {
    pub ingresses: Vec<Ingress>,
    pub services: HashMap<ObjectName, Service>,
    pub ledger: Page,
    /// A Service that is not here does not exist.
    pub is_complete: bool,
}

impl Inventory {
    pub async fn of_cluster(options: &GlobalOptions) -> Result<Self> {
        let api = Api::connect(options.kube_context.as_deref()).await;
        let store =
            KubeStore::new(api.context("no file is given, and the kubeconfig is of no use")?, &[]);
        let ledger = cluster::ledger(store.api()).await;
        let mut inventory = Self { is_complete: true, ledger, ..Self::default() };
        for plural in [INGRESSES, SERVICES] {
            let listing = store.list(plural, options.namespace().as_deref()).await;
            for record in
                listing.with_context(|| format!("cannot list the cluster's {plural}"))?.records
            {
                inventory.add(record.to_value()?, "")?;
            }
        }
        Ok(inventory)
    }

    /// `namespace` is for the objects that name none.
    pub fn of_files(paths: &[PathBuf], namespace: &str) -> Result<Self> {
        let mut inventory = Self::default();
        for document in manifest::read_all(paths)? {
            inventory.add(document.to_value(), namespace).with_context(|| document.location(""))?;
        }
        ensure!(!inventory.ingresses.is_empty(), "the files hold no Ingress");
        Ok(inventory)
    }

    fn add(&mut self, object: Value, namespace: &str) -> Result<()> {
        let text =
            |member: &Value| member.as_str().filter(|text| !text.is_empty()).map(String::from);
        let (kind, metadata) = (text(&object["kind"]).unwrap_or_default(), &object["metadata"]);
        let name = ObjectName {
            namespace: text(&metadata["namespace"]).unwrap_or_else(|| namespace.into()),
            name: text(&metadata["name"]).unwrap_or_default(),
        };
        match kind.as_str() {
            "Service" => drop(self.services.insert(name, Service::of(&object))),
            "Ingress" if object["apiVersion"] != API_VERSION => {
                bail!(
                    "Ingress {name} must have apiVersion {API_VERSION}, not {}",
                    object["apiVersion"]
                )
            }
            "Ingress" => {
                ensure!(!name.name.is_empty(), "an Ingress has no metadata.name");
                let mut ingress =
                    Ingress::from_value(object).with_context(|| format!("Ingress {name}"))?;
                ingress.metadata.namespace = name.namespace;
                self.ingresses.push(ingress);
            }
            _ => {}
        }
        Ok(())
    }
}
