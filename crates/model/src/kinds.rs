//! The one list of kinds. The API, the validity controller, the chart's CRDs and roles, spec folders
//! and exports all follow from it. A type is a [`Resource`](crate::Resource) only if it is here, and
//! one that is here does not compile until each of those can handle it.

const CORE: &str = "v1";
const FISSION: &str = "fission.io/v1";
const FUNCTION: (&str, &str) = ("Function", ".spec.functionref.name");
const READY: (&str, &str) = ("Ready", r#".status.conditions[?(@.type=="Ready")].status"#);

/// The names of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    /// Its collection in the store.
    pub plural: &'static str,
    /// What messages call it.
    pub noun: &'static str,
    /// Its collection in the REST API.
    pub route: &'static str,
    /// What the lines of `spec apply` call it.
    pub word: &'static str,
    /// What the names of its files in a spec folder start with.
    pub file_stem: &'static str,
    /// For `kubectl`: other names, and the title and JSON path of each column.
    pub short_names: &'static [&'static str],
    pub columns: &'static [(&'static str, &'static str)],
}

pub fn plural(noun: &str) -> String {
    format!("{noun}{}", if noun.ends_with('s') || noun.ends_with("ch") { "es" } else { "s" })
}

impl Kind {
    /// Its noun for several.
    pub fn nouns(&self) -> String {
        plural(self.noun)
    }

    /// It has a CRD and a status. The others are Kubernetes' own.
    pub fn is_custom(&self) -> bool {
        self.api_version != CORE
    }
}

/// The collections that say which version gets a call. Routers tell how far they have followed these.
pub const RELEASES: [&str; 3] = [
    <crate::FunctionVersion as Registered>::ENTRY.plural,
    <crate::FunctionAlias as Registered>::ENTRY.plural,
    <crate::CanaryConfig as Registered>::ENTRY.plural,
];

pub trait Registered {
    const ENTRY: Kind;
}

macro_rules! registry {
    ($($type:ident { $($names:tt)* })*) => {
        $(impl Registered for crate::$type {
            const ENTRY: Kind = Kind { $($names)* };
        })*

        pub const COUNT: usize = [$(stringify!($type)),*].len();

        /// An array of an expression's values, with `$alias` standing for each kind's type in turn.
        #[macro_export]
        macro_rules! each_kind {
            ($alias:ident => $value:expr) => {
                [$({
                    type $alias = $crate::$type;
                    $value
                }),*]
            };
        }
    };
}

// In the order in which they are written: what is referred to comes first. Versions come before
// their function, which could else publish others under their names.
registry! {
    Secret {
        api_version: CORE, name: "Secret", plural: "secrets",
        noun: "secret", route: "/v2/secrets", word: "secret", file_stem: "secret",
        short_names: &[], columns: &[],
    }
    ConfigMap {
        api_version: CORE, name: "ConfigMap", plural: "configmaps",
        noun: "config map", route: "/v2/configmaps", word: "configmap", file_stem: "configmap",
        short_names: &[], columns: &[],
    }
    Environment {
        api_version: FISSION, name: "Environment", plural: "environments",
        noun: "environment", route: "/v2/environments", word: "environment", file_stem: "env",
        short_names: &[], columns: &[("Image", ".spec.runtime.image")],
    }
    Package {
        api_version: FISSION, name: "Package", plural: "packages",
        noun: "package", route: "/v2/packages", word: "package", file_stem: "package",
        short_names: &["pkg"], columns: &[("Build", ".status.buildstatus")],
    }
    FunctionVersion {
        api_version: FISSION, name: "FunctionVersion", plural: "functionversions",
        noun: "function version", route: "/v2/functionversions", word: "FunctionVersion", file_stem: "version",
        short_names: &["fnver"], columns: &[("Sequence", ".spec.sequence"), ("PackageDigest", ".spec.packageDigest"), ("PublishedAt", ".spec.publishedAt")],
    }
    Function {
        api_version: FISSION, name: "Function", plural: "functions",
        noun: "function", route: "/v2/functions", word: "function", file_stem: "function",
        short_names: &["fn"], columns: &[("Executor", ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType"), ("Status", ".status.phase")],
    }
    FunctionAlias {
        api_version: FISSION, name: "FunctionAlias", plural: "functionaliases",
        noun: "function alias", route: "/v2/functionaliases", word: "FunctionAlias", file_stem: "alias",
        short_names: &["fnalias"], columns: &[("Function", ".spec.functionName"), ("Version", ".spec.version"), ("Weight", ".spec.weight"), ("ResolvedVersion", ".status.resolvedVersion")],
    }
    HttpTrigger {
        api_version: FISSION, name: "HTTPTrigger", plural: "httptriggers",
        noun: "trigger", route: "/v2/triggers/http", word: "HTTPTrigger", file_stem: "route",
        short_names: &[], columns: &[FUNCTION],
    }
    WatchTrigger {
        api_version: FISSION, name: "KubernetesWatchTrigger", plural: "kuberneteswatchtriggers",
        noun: "watch", route: "/v2/watches", word: "KubernetesWatchTrigger", file_stem: "kubewatch",
        short_names: &[], columns: &[("Type", ".spec.type"), FUNCTION, READY],
    }
    TimeTrigger {
        api_version: FISSION, name: "TimeTrigger", plural: "timetriggers",
        noun: "time trigger", route: "/v2/triggers/time", word: "TimeTrigger", file_stem: "timetrigger",
        short_names: &[], columns: &[("Cron", ".spec.cron"), FUNCTION, READY],
    }
    QueueTrigger {
        api_version: FISSION, name: "MessageQueueTrigger", plural: "messagequeuetriggers",
        noun: "message queue trigger", route: "/v2/triggers/messagequeue", word: "MessageQueueTrigger", file_stem: "mqtrigger",
        short_names: &[], columns: &[("Topic", ".spec.topic"), FUNCTION, READY],
    }
    CanaryConfig {
        api_version: FISSION, name: "CanaryConfig", plural: "canaryconfigs",
        noun: "canary config", route: "/v2/canaryconfigs", word: "CanaryConfig", file_stem: "canary",
        short_names: &[], columns: &[("Trigger", ".spec.trigger"), ("Status", ".status.status")],
    }
}
