//! Which settings a cluster cannot honour.

use async_trait::async_trait;
use fissile_model::validate::{Invalid, Problem, members_set};
use fissile_model::{
    BuilderShape, Container, Environment, ExecutorType, Function, PodSpec, annotation,
};

use super::manifest::FETCHER;
use fissile_executor::Checks;

/// They need no cluster, so a control service can make them by itself.
pub struct PodChecks;

#[async_trait]
impl Checks for PodChecks {
    async fn check_environment(&self, environment: &Environment) -> Result<Vec<Problem>, Invalid> {
        let (spec, mut ignored) = (&environment.spec, Vec::new());
        if environment.runtime_containers().any(has_pre_stop) {
            let message =
                "the runtime's lifecycle.preStop has no effect: Fissile drains the pod there";
            ignored.push(Problem::new("spec.runtime", message));
        }
        ignored.extend(
            spec.runtime.podspec.iter().flat_map(|pod| fetcher("spec.runtime.podspec", pod)),
        );
        let builder = BuilderShape::of(environment).into_iter().flat_map(|shape| shape.containers);
        if builder
            .into_iter()
            .any(|container| !container.command.is_empty() || !container.args.is_empty())
        {
            let message =
                "the container's command and args have no effect: set spec.builder.command";
            ignored.push(Problem::new("spec.builder", message));
        }
        let mut in_pod = spec.builder.podspec.iter().flat_map(|pod| &pod.containers);
        if in_pod.any(|container| container.name == FETCHER) {
            let message =
                "a builder's pod has no fetcher container, so its settings have no effect";
            ignored.push(Problem::new("spec.builder.podspec", message));
        }
        Ok(ignored)
    }

    fn check_function(&self, function: &Function) -> Result<Vec<Problem>, Invalid> {
        let (spec, strategy, mut ignored) = (&function.spec, function.strategy(), Vec::new());
        if function.mounts().is_ok_and(|mounts| !mounts.is_empty()) {
            let message = "is for one machine: in a cluster, give the podspec a volume";
            return Err(Invalid::field(
                format!("metadata.annotations.{}", annotation::MOUNTS),
                message,
            ));
        }
        let has_hpa = members_set(&strategy.extra).any(|key| key.starts_with("hpa"));
        if function.executor_type() == ExecutorType::Poolmgr
            && (has_hpa || strategy.target_cpu_percent > 0)
        {
            let field = "spec.InvokeStrategy.ExecutionStrategy";
            ignored.push(Problem::new(
                field,
                "poolmgr has no HPA, so the settings for one have no effect",
            ));
        }
        let Some(pod) = &spec.podspec else { return Ok(ignored) };
        if function.executor_type() != ExecutorType::Container {
            ignored.extend(fetcher("spec.podspec", pod));
        } else if pod.containers.iter().any(|container| container.image.is_empty()) {
            let message = "is required in a cluster: give --image";
            return Err(Invalid::field("spec.podspec.containers[0].image", message));
        }
        Ok(ignored)
    }
}

fn has_pre_stop(container: &Container) -> bool {
    container.extra.get("lifecycle").is_some_and(|hooks| !hooks["preStop"].is_null())
}

fn fetcher(field: &str, pod: &PodSpec) -> Option<Problem> {
    let index = pod.containers.iter().position(|container| container.name == FETCHER)?;
    let mut rest = Container { name: String::new(), ..pod.containers[index].clone() };
    rest.extra.0.remove("resources");
    let message = "of the fetcher's settings, only resources have an effect";
    (rest != Container::default())
        .then(|| Problem::new(format!("{field}.containers[{index}]"), message))
}
