//! Fission's commands and flags for what Fissile does not have.

const MCP: &str = "MCP tools";
const STATE: &str = "function state. Keep it in a database of your own";
const LOKI: &str = "Loki. `fn log --filter TEXT` searches a function's log";

/// The command below which a word may stand, the words, and what is lacking. A `*` ends a prefix.
const WORDS: [(&str, &str, &str); 10] = [
    ("", "topic topics", "topics of its own. Publish with your broker's tools"),
    ("", "workflow wf", "workflows. Async calls can be chained with --async-on-success"),
    ("", "tenant", "tenants. List the namespace in the chart's watchNamespaces"),
    ("package", "--oci", "OCI packages. Give the code with --code, --src or --deploy"),
    ("function", "--oci", "OCI packages. Give the code with --code, or use `fn run-container`"),
    ("function", "tools --expose-as-mcp --tool-*", MCP),
    ("function", "state --state*", STATE),
    ("function log", "--trace-id", LOKI),
    (
        "function run-local",
        "--secret --configmap --secret-mount --configmap-mount",
        "secrets or config maps in run-local. Use --env-var or --env-from, or `fissile serve`",
    ),
    (
        "function run-local",
        "--debug-port --builder-image",
        "containers in run-local, which uses the built-in runtimes and builders",
    ),
];

/// The message for a word that the command at `path` does not know, if Fission's does.
pub fn word(path: &[&str], word: &str) -> Option<String> {
    let matches = |known: &str| {
        known.strip_suffix('*').map_or(known == word, |start| word.starts_with(start))
    };
    let (.., feature) = WORDS.iter().find(|(command, words, _)| {
        let command: Vec<_> = command.split_whitespace().collect();
        (path == command || (word.starts_with("--") && path.starts_with(&command)))
            && words.split(' ').any(matches)
    })?;
    Some(format!("{word}: Fissile does not have {feature}"))
}

pub fn value(path: &[&str], flag: Option<&str>, value: &str) -> Option<String> {
    match (flag?, value) {
        ("dbtype", "loki") => Some(format!("--dbtype loki: Fissile does not have {LOKI}")),
        ("executortype", "container") if path != ["environment", "pods"] => {
            Some("--executortype container: make such a function with `fn run-container`".into())
        }
        _ => None,
    }
}
