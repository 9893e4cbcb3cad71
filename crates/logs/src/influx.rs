//! InfluxDB, by the API of its first version. A record is a point of the measurement `log`.
//!
//! The instance is a field and not a tag, because every pod would otherwise be a series for ever.

use std::fmt::Write;
use std::time::Duration;

use fissile_fetcher::root_cause;
use fissile_model::ObjectName;
use fissile_model::report::{Level, LogLine};
use jiff::Timestamp;
use reqwest::{RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};

use crate::{Record, Selection};
use fissile_client::http_for;

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Influx {
    http: reqwest::Client,
    url: String,
    database: String,
    login: Option<(String, String)>,
}

/// Whose lines they are.
#[derive(Clone)]
pub(super) struct Author {
    pub function: ObjectName,
    pub uid: String,
    pub instance: String,
}

pub(super) enum WriteError {
    /// It will never take some of the points, and has taken the others.
    Rejected(String),
    NoDatabase,
    TooLarge,
    Away(String),
}

impl Author {
    /// The tags are label values, which need no escaping.
    pub fn point(&self, record: &Record) -> String {
        let Self { function: ObjectName { namespace, name }, uid, instance } = self;
        let mut point =
            format!("log,function={name},namespace={namespace},uid={uid} instance=\"{instance}\"");
        let fields = [
            ("text", Some(&*record.text)),
            ("request_id", record.request.as_deref()),
            ("level", record.level.map(Level::as_str)),
        ];
        for (key, value) in fields.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            let _ = write!(point, ",{key}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""));
        }
        point + &format!(" {}\n", record.nanos())
    }
}

/// An expression cannot be a parameter, so every character goes as its number.
fn literal(text: &str) -> String {
    text.chars().map(|it| format!("\\x{{{:x}}}", it as u32)).collect()
}

impl Influx {
    pub fn new(url: &str, database: &str, login: Option<(String, String)>) -> Result<Self, String> {
        let parsed = url.parse::<Url>().ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let http = http_for(&parsed.ok_or("--influxdb-url must be an http or https URL")?);
        if database.is_empty()
            || !database.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        {
            return Err("--influxdb-database must be letters, digits, '_' and '-'".into());
        }
        let (url, database) = (url.trim_end_matches('/').into(), database.into());
        Ok(Self { http: http.map_err(|error| error.to_string())?, url, database, login })
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Value), String> {
        let request = request.query(&[("db", &self.database)]).timeout(PATIENCE);
        let request =
            self.login.iter().fold(request, |it, (user, key)| it.basic_auth(user, Some(key)));
        let answer = async {
            let response = request.send().await?;
            Ok((response.status(), response.bytes().await?))
        };
        let away = |error: reqwest::Error| {
            format!("cannot reach InfluxDB: {}", root_cause(&error.without_url()))
        };
        let (status, body) = answer.await.map_err(away)?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// Returns the rows of the first series.
    async fn ask(&self, statement: &str, values: Value) -> Result<Vec<Value>, String> {
        let query = [("q", statement), ("params", &values.to_string()), ("epoch", "ns")];
        let (status, mut body) =
            self.send(self.http.post(format!("{}/query", self.url)).query(&query)).await?;
        match body["error"].as_str().or(body["results"][0]["error"].as_str()) {
            // No logger has written yet.
            Some(error) if error.starts_with("database not found") => Ok(Vec::new()),
            None if status.is_success() => {
                let rows =
                    body.pointer_mut("/results/0/series/0/values").and_then(Value::as_array_mut);
                Ok(rows.map(std::mem::take).unwrap_or_default())
            }
            error => Err(format!("InfluxDB answered {status}: {}", error.unwrap_or_default())),
        }
    }

    /// Up to `count` lines between two times, in order: the `newest`, or else the oldest.
    pub async fn read(
        &self,
        uid: &str,
        query: &Selection,
        (after, until): (u64, u64),
        count: usize,
        newest: bool,
    ) -> Result<Vec<LogLine>, String> {
        let [after, until] = [after, until].map(|nanos| nanos.min(i64::MAX as u64 - 2));
        let mut conditions = format!("\"uid\" = $uid AND time > {after} AND time <= {until}");
        if let Some(name) = &query.instance {
            let _ = write!(conditions, " AND \"instance\" =~ /^{}(@|$)/", literal(name));
        }
        if !query.versions.is_empty() {
            let any = Vec::from_iter(query.versions.iter().map(|it| literal(it))).join("|");
            let _ = write!(conditions, " AND \"instance\" =~ /@({any})$/");
        }
        conditions.extend(query.request.as_ref().map(|_| " AND \"request_id\" = $request"));
        conditions.extend(query.level.and_then(|least| match least {
            Level::Error => Some(" AND \"level\" = 'error'"),
            Level::Warn => Some(" AND (\"level\" = 'error' OR \"level\" = 'warn')"),
            Level::Info => Some(" AND \"level\" != 'debug'"),
            Level::Debug => None,
        }));
        if let Some((text, _)) = &query.text {
            let _ = write!(conditions, " AND \"text\" =~ /(?i){}/", literal(text));
        }
        let order = if newest { "DESC" } else { "ASC" };
        let statement = format!(
            "SELECT \"instance\", \"text\", \"request_id\", \"level\" FROM \"log\" WHERE {conditions} ORDER BY time {order} LIMIT {count}"
        );
        let request = query.request.as_deref().unwrap_or_default();
        let values = json!({ "uid": uid, "request": request });
        let rows = self.ask(&statement, values).await?;
        let line = |row: &Value| {
            let record = Record {
                time: Timestamp::from_nanosecond(row[0].as_i64()?.into()).ok()?,
                text: row[2].as_str().unwrap_or("").into(),
                request: row[3].as_str().map(String::from),
                level: row[4].as_str().and_then(Level::named),
            };
            Some(record.into_line(row[1].as_str()?))
        };
        let mut lines: Vec<_> = rows.iter().filter_map(line).collect();
        lines.sort_by_key(|line| line.sequence);
        Ok(lines)
    }

    /// A point that is written twice is stored once.
    pub(super) async fn write(&self, points: String) -> Result<(), WriteError> {
        let request = self.http.post(format!("{}/write?precision=ns", self.url)).body(points);
        let (status, body) = self.send(request).await.map_err(WriteError::Away)?;
        // A refusal may quote every point.
        let why = body["error"].as_str().unwrap_or_default();
        let why = format!("InfluxDB answered {status}: {}", &why[..why.floor_char_boundary(200)]);
        match status.as_u16() {
            200..300 => Ok(()),
            400 | 422 => Err(WriteError::Rejected(why)),
            413 => Err(WriteError::TooLarge),
            404 => Err(WriteError::NoDatabase),
            _ => Err(WriteError::Away(why)),
        }
    }

    pub(super) async fn create_database(&self, retention: Duration) -> Result<(), String> {
        let statement =
            format!("CREATE DATABASE \"{}\" WITH DURATION {}s", self.database, retention.as_secs());
        self.ask(&statement, json!({})).await.map(drop)
    }
}
