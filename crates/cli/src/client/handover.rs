//! `archive from-fission` and `to-fission`: copies archives between Fission's storage and Fissile's.
//! Fissile finds an archive by its checksum, so a package can name Fission's copy and serve both.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fissile_client::http_for;
use fissile_fetcher::{MAX_SIZE, chunks_of, digest_of_file};
use fissile_keys::{Key, Signature};
use fissile_model::{Archive, Package, Resource, Secret, sha256_hex};
use fissile_store::kubernetes::{Api, KubeStore};
use fissile_store::{Error, Source, Store};
use reqwest::{Method, Response, Url, header};
use serde_json::{Value, json};

use super::cluster::{self, Cluster, token_in};
use super::manifest::for_each_archive;
use super::session::MOST_CONFLICTS;
use super::{GlobalOptions, Session, archive};
use crate::output::{count, say};

/// For one archive.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Handover {
    /// Where Fission is installed
    #[arg(long, value_name = "NAMESPACE", default_value = "fission")]
    fission_namespace: String,
    /// Its storage service [default: a port that is forwarded to its pod]
    #[arg(long, value_name = "URL", env = "FISSION_STORAGESVC_URL")]
    storage_url: Option<Url>,
    /// Only say what would be copied
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    FromFission,
    ToFission,
}

impl Handover {
    /// Packages are read from Kubernetes, because Fissile need not watch their namespace.
    pub async fn run(self, direction: Direction, global: GlobalOptions) -> Result<()> {
        let api = cluster::connect(global.kube_context.as_deref()).await?;
        let (namespace, store) =
            (global.namespace_or(api.namespace()), KubeStore::new(api.clone(), &[]));
        let session = Session::open_remote(global).await?;
        let (fission, stored) =
            (self.storage(api).await?, session.client.archives_of(Some(&namespace)).await?);
        let (mut copied, mut failures) = (0, Vec::new());
        let listing = store.list(Package::KIND.plural, Some(&namespace)).await;
        for record in
            listing.with_context(|| format!("cannot list the packages of {namespace}"))?.records
        {
            let mut archives = Vec::new();
            for_each_archive(Package::KIND, &mut record.to_value()?, |part, archive| {
                archives.extend(archive.storage_id().is_some().then_some((part, archive)));
                None
            });
            for (part, archive) in archives {
                let copying = async {
                    let is_there = match direction {
                        Direction::FromFission => {
                            stored.iter().any(|id| archive.storage_id() == Some(id))
                        }
                        Direction::ToFission => fission.has(&archive).await?,
                    };
                    if is_there || self.dry_run {
                        return Ok(!is_there);
                    }
                    let copy = match direction {
                        Direction::FromFission => {
                            fission.copy_from(&archive, &session, &namespace).await?
                        }
                        Direction::ToFission => fission.copy_to(&archive, &session).await?,
                    };
                    record_copy(&store, &namespace, &record.name, &archive, &copy)
                        .await
                        .map(|()| true)
                };
                let (subject, verb) = (
                    format!("the {part} of package '{}'", record.name),
                    if self.dry_run { "Would copy" } else { "Copied" },
                );
                match copying.await {
                    Ok(true) => {
                        copied += 1;
                        say(format_args!("{verb} {subject}"));
                    }
                    Ok(false) => {}
                    Err(error) => failures.push(format!("cannot copy {subject}: {error:#}")),
                }
            }
        }
        say(format_args!(
            "{} {}copied",
            count(copied, "archive"),
            if self.dry_run { "would be " } else { "" }
        ));
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }

    async fn storage(&self, api: Api) -> Result<Storage> {
        let namespace = &self.fission_namespace;
        let key = match api.get(Secret::KIND.plural, namespace, Secret::CREDENTIALS).await {
            Err(Error::NotFound) => None,
            secret => {
                let secret = secret.with_context(|| {
                    format!("cannot read secret {namespace}/{}", Secret::CREDENTIALS)
                })?;
                Some(Key::derive(&token_in(secret)?, "storagesvc"))
            }
        };
        let mut url = match &self.storage_url {
            Some(url) => url.clone(),
            None => {
                let forwarding =
                    Cluster::at(api, namespace).forward(cluster::FISSIONS_STORAGE).await;
                forwarding
                    .context(
                        "cannot reach Fission's storage: give --fission-namespace or --storage-url",
                    )?
                    .parse()?
            }
        };
        url.set_path("/v1/archive");
        Ok(Storage {
            http: http_for(&url)?,
            url,
            key,
            inside: format!("http://storagesvc.{namespace}/v1/archive").parse()?,
        })
    }
}

/// Writes the copy's URL and checksum into the package, unless it has them or has other code by now.
async fn record_copy(
    store: &KubeStore,
    namespace: &str,
    name: &str,
    old: &Archive,
    new: &Archive,
) -> Result<()> {
    for _ in (0..MOST_CONFLICTS).filter(|_| old != new) {
        let mut package = store.get(Package::KIND.plural, namespace, name).await?.to_value()?;
        for_each_archive(Package::KIND, &mut package, |_, found| {
            (found == *old).then(|| new.clone())
        });
        match store.update(Package::KIND.plural, package).await {
            Err(Error::Conflict) => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
    ensure!(old == new, "the package keeps changing");
    Ok(())
}

/// Fission's storage service.
struct Storage {
    http: reqwest::Client,
    url: Url,
    key: Option<Key>,
    /// Its URL in the cluster.
    inside: Url,
}

impl Storage {
    fn request(
        &self,
        method: Method,
        query: Option<&str>,
        body_sha256: &str,
    ) -> reqwest::RequestBuilder {
        let mut url = self.url.clone();
        url.set_query(query);
        let target = format!(
            "{}{}",
            url.path(),
            url.query().map(|query| format!("?{query}")).unwrap_or_default()
        );
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let headers = self
            .key
            .iter()
            .flat_map(|key| Signature::headers(key, method.as_str(), &target, body_sha256, now));
        headers.fold(
            self.http.request(method.clone(), url).timeout(PATIENCE),
            |request, (name, value)| request.header(name, value),
        )
    }

    async fn ask(&self, method: Method, archive: &Archive) -> Result<Response> {
        let query = archive.url.split_once('?').map(|(_, query)| query);
        Ok(self
            .request(method, query, &sha256_hex(b""))
            .send()
            .await
            .map_err(reqwest::Error::without_url)?)
    }

    async fn has(&self, archive: &Archive) -> Result<bool> {
        let names_its_host = archive.url.parse::<Url>().is_ok_and(|url| {
            url.host_str().is_some_and(|host| {
                format!("{host}.")
                    .starts_with(&format!("{}.", self.inside.host_str().unwrap_or_default()))
            })
        });
        Ok(names_its_host && self.ask(Method::HEAD, archive).await?.status().is_success())
    }

    async fn copy_from(
        &self,
        archive: &Archive,
        session: &Session,
        namespace: &str,
    ) -> Result<Archive> {
        let (mut response, mut file) =
            (accepted(self.ask(Method::GET, archive).await?)?, tempfile::tempfile()?);
        while let Some(chunk) = response.chunk().await? {
            file.write_all(&chunk)?;
            ensure!(file.stream_position()? <= MAX_SIZE, "it is over the limit of 1 GiB");
        }
        file.rewind()?;
        let (found, stated) = (digest_of_file(&mut file)?, &archive.checksum.sum);
        ensure!(
            stated.is_empty() || *stated == found,
            "its SHA-256 is {found}, but the package says {stated}"
        );
        Ok(Archive {
            checksum: archive::upload(session, file, Some(namespace)).await?.checksum,
            ..archive.clone()
        })
    }

    async fn copy_to(&self, archive: &Archive, session: &Session) -> Result<Archive> {
        let (content, mut form) = (tempfile::NamedTempFile::new()?, tempfile::tempfile()?);
        fissile_fetcher::save(archive, &session.client, content.path()).await?;
        // The signature covers the whole form, so that is made first.
        let boundary = uuid::Uuid::new_v4().simple();
        write!(
            form,
            "--{boundary}\r\nContent-Disposition: form-data; name=\"uploadfile\"; filename=\"archive\"\r\n\r\n"
        )?;
        let size = io::copy(&mut File::open(&content)?, &mut form)?;
        write!(form, "\r\n--{boundary}--\r\n")?;
        form.rewind()?;
        let request = (self.request(Method::POST, None, &digest_of_file(&mut form)?))
            .header(header::CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
            .header(header::CONTENT_LENGTH, form.metadata()?.len())
            .header("x-file-size", size);
        let answer: Value = accepted(
            request.body(reqwest::Body::wrap_stream(chunks_of(form.into()))).send().await?,
        )?
        .json()
        .await?;
        let mut url = self.inside.clone();
        url.query_pairs_mut().append_pair(
            "id",
            answer["id"]
                .as_str()
                .with_context(|| format!("the answer has no id: {}", json!(answer)))?,
        );
        Ok(Archive::remote(url.as_str(), archive.digest().as_deref()))
    }
}

fn accepted(response: Response) -> Result<Response> {
    ensure!(response.status().is_success(), "Fission's storage answered {}", response.status());
    Ok(response)
}
