//! Fissile's own settings. They are annotations, so that the objects still work under Fission.

/// Those for access to a route, and for a canary's gates, are named where they are read.
pub const PREFIX: &str = "fissile/";

/// Environment: `auto` lets the pool follow the rate of cold starts, in place of `poolsize`.
pub const POOL: &str = "fissile/pool";
/// Package: the name of a single-file package's file, for error messages.
pub const FILE_NAME: &str = "fissile/file-name";
/// Function: the most simultaneous requests in one newdeploy or container instance.
pub const MAX_REQUESTS: &str = "fissile/max-requests-per-instance";
/// Function: the most requests that wait for a slot in one router.
pub const QUEUE_LENGTH: &str = "fissile/queue-length";
/// Function: seconds for loading, where `SpecializationTimeout`'s least of 120 is too long.
pub const LOAD_TIMEOUT: &str = "fissile/load-timeout";
/// Function: `h2c` if its instances speak HTTP/2, as gRPC servers do; else `http1`.
pub const PROTOCOL: &str = "fissile/protocol";
/// HTTPTrigger: `true` forwards a `relativeurl` request's own path in place of `/`.
pub const KEEP_PATH: &str = "fissile/keep-path";
/// Environment: the extensions of its source files, with commas between them.
pub const FILE_EXTENSIONS: &str = "fissile/file-extensions";
/// Environment: the build command as a JSON list, for arguments that a plain string cannot hold.
pub const BUILD_COMMAND: &str = "fissile/build-command";
/// Environment or Package: seconds for a build.
pub const BUILD_TIMEOUT: &str = "fissile/build-timeout";
/// Package: the signature of its source and build command, in base64.
pub const SOURCE_SIGNATURE: &str = "fissile/source-signature";
/// Package: the signature of a deployment that was given, in base64.
pub const DEPLOYMENT_SIGNATURE: &str = "fissile/deployment-signature";
/// CanaryConfig: `true` puts the old function back and ends it.
pub const ABORT: &str = "fissile/abort";
/// Any kind: its spec file named no namespace, so only an apply to this namespace may prune it.
pub const SPEC_SCOPE: &str = "fissile/spec-scope";
/// Any kind: the uid and the name of the spec folder that it is from. These two are Fission's.
pub const SPEC_UID: &str = "fission-uid";
pub const SPEC_NAME: &str = "fission-name";
/// Function: the machine's folders that it sees, as a JSON list of `HOST:PATH[:ro]`.
pub const MOUNTS: &str = "fissile/mounts";
/// Function: the folders that outlast its instances, as a JSON list of `NAME:PATH`.
pub const VOLUMES: &str = "fissile/volumes";
/// Function: the globs that `deploy` leaves out of its folder, as a JSON list.
pub const EXCLUDE: &str = "fissile/exclude";
/// HTTPTrigger: `true` keeps the redirects and links of an app that does not know its prefix under it.
pub const REBASE: &str = "fissile/rebase";
/// HTTPTrigger: its functions and weights as a canary last wrote them.
pub const CANARY_WEIGHTS: &str = "fissile/canary-weights";
/// HTTPTrigger: its functions and weights as its spec file had them at the last apply.
pub const APPLIED_FUNCTIONS: &str = "fissile/applied-functions";
/// On a trigger or an Ingress: the namespaces whose newer routes may take some of its requests, or `*`.
pub const SHARE_WITH: &str = "fissile/share-with";
/// On a trigger's Ingress: it only keeps the trigger's path closed.
pub const CLOSED: &str = "fissile/closed";
/// Function, Package, FunctionVersion or a function's canary: the token that wrote it, and a digest of what that wrote.
pub const AUTHOR: &str = "fissile/author";
/// Package: its deployment is an earlier build of its source. With a digest of the two, and that build's seal.
pub const KEPT_BUILD: &str = "fissile/kept-build";
/// Package: the version whose code it is.
pub const VERSION: &str = "fissile/version";
/// FunctionVersion: it was made for a canary, and is collected when nothing needs it.
pub const DRAFT: &str = "fissile/draft";
/// FunctionAlias: its provisioned instances, as the JSON of a function's `provisionedConcurrency`.
pub const PROVISIONED: &str = "fissile/provisioned-concurrency";
/// CanaryConfig: `function` gives a version a share of all the calls of `oldfunction`.
pub const CANARY_OF: &str = "fissile/canary-of";
/// Such a CanaryConfig: a digest of the function's code and settings when it began.
pub const REPLACES: &str = "fissile/replaces";
/// Environment: in a cluster, the most instances in one pod.
pub const INSTANCES_PER_POD: &str = "fissile/instances-per-pod";
