use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use axum::body::Bytes;
use axum::extract::Query;
use axum::http::HeaderMap;

pub async fn handler(
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> String {
    let header = |name| {
        let values = headers.get_all(name).iter();
        values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect::<Vec<_>>().join(",")
    };
    match query["case"].as_str() {
        "body" => body.iter().map(|byte| format!("{byte:02x}")).collect(),
        "query" => query["word"].clone(),
        "header" => header("x-word"),
        "cookie" => header("cookie").split_once("word=").unwrap().1.into(),
        "scheme" => header("x-forwarded-proto"),
        "host" => header("host"),
        "prefix" => header("x-forwarded-prefix"),
        "run" => run(&String::from_utf8_lossy(&body)),
        "stop" => {
            let mut child = Command::new("sleep").arg("60").spawn().unwrap();
            run(&format!("kill {}", child.id()));
            child.wait().unwrap().signal().unwrap().to_string()
        }
        "background" => {
            tokio::spawn(async { panic!("on purpose") }).await.unwrap_err();
            "survived".into()
        }
        _ => panic!("on purpose"),
    }
}

fn run(command: &str) -> String {
    let done = Command::new("/bin/sh").args(["-c", command]).output().unwrap();
    format!("{}{}", String::from_utf8_lossy(&done.stdout), done.status.code().unwrap())
}
