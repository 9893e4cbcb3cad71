//! Which settings one machine cannot honour.

use std::path::Path;

use fissile_environments::{Installer, Language};
use fissile_model::validate::{Invalid, Problem, members_set};
use fissile_model::{
    BuilderShape, Container, Environment, ExecutorType, Function, PodSpec, Resources,
};

#[derive(Default)]
struct Ignored(Vec<Problem>);

impl Ignored {
    fn add_if(&mut self, set: bool, field: impl Into<String>) {
        if set {
            self.0.push(Problem::new(field, "has no effect on one machine"));
        }
    }

    fn resources(&mut self, resources: &Resources, limits_memory: bool) {
        let applied = limits_memory && resources.memory_limit().is_some();
        resources
            .requests
            .keys()
            .for_each(|key| self.add_if(true, format!("spec.resources.requests.{key}")));
        for key in resources.limits.keys() {
            self.add_if(key != "memory" || !applied, format!("spec.resources.limits.{key}"));
        }
    }

    fn pod(&mut self, field: &str, pod: &PodSpec) {
        // The validator has warned of the rest.
        let for_pods = members_set(&pod.extra).filter(|key| PodSpec::ALLOWED.contains(key));
        for key in for_pods.filter(|key| *key != "terminationGracePeriodSeconds") {
            self.add_if(true, format!("{field}.{key}"));
        }
    }

    fn container(&mut self, field: &str, container: &Container) {
        for key in members_set(&container.extra) {
            self.add_if(Container::ALLOWED.contains(&key), format!("{field}.{key}"));
        }
        for (index, variable) in container.env.iter().enumerate() {
            for key in members_set(&variable.value_from.extra) {
                self.add_if(true, format!("{field}.env[{index}].valueFrom.{key}"));
            }
        }
    }

    fn builder_container(&mut self, field: &str, container: &Container) {
        self.runtime_container(field, container);
        self.add_if(!container.env_from.is_empty(), format!("{field}.envFrom"));
        for (index, variable) in container.env.iter().enumerate() {
            let from = &variable.value_from;
            let refers = from.secret_key_ref.is_some() || from.config_map_key_ref.is_some();
            self.add_if(refers, format!("{field}.env[{index}].valueFrom"));
        }
    }

    fn runtime_container(&mut self, field: &str, container: &Container) {
        self.container(field, container);
        self.add_if(!container.command.is_empty(), format!("{field}.command"));
        self.add_if(!container.args.is_empty(), format!("{field}.args"));
        self.add_if(!container.working_dir.is_empty(), format!("{field}.workingDir"));
    }
}

/// A compiler that is missing draws only a warning, since built code can be given.
pub(super) async fn images(
    environment: &Environment,
    installer: &Installer,
) -> Result<Vec<Problem>, Invalid> {
    const RUNTIME: &str = "spec.runtime.image";
    const BUILDER: &str = "spec.builder.image";
    if let Some(language) =
        built_in(RUNTIME, &environment.spec.runtime.image, is_program, "a program")?
    {
        installer.check(language).await.map_err(|why| Invalid::field(RUNTIME, why.to_string()))?;
        if environment.is_shared() && language.native().is_some_and(|kind| !kind.is_shareable()) {
            let message = "cannot be infinite: a compiled function needs an instance to itself";
            return Err(Invalid::field("spec.allowedFunctionsPerContainer", message));
        }
    }
    let Ok(builder) = BuilderShape::of(environment) else { return Ok(Vec::new()) };
    let language = built_in(BUILDER, &builder.image, Path::is_dir, "a folder")?;
    let Some(language) = language.filter(|language| language.is_compiled()) else {
        return Ok(Vec::new());
    };
    let missing = installer.check_builder(language).await.err();
    Ok(Vec::from_iter(missing.map(|why| Problem::new(BUILDER, format!("builds will fail: {why}")))))
}

/// `None` for the user's own.
fn built_in(
    field: &str,
    image: &str,
    fits: fn(&Path) -> bool,
    noun: &str,
) -> Result<Option<Language>, Invalid> {
    match Path::new(image) {
        own if own.is_absolute() && fits(own) => Ok(None),
        own if own.is_absolute() => {
            Err(Invalid::field(field, format!("{image} is not {noun} on the server")))
        }
        _ => Language::of_image(image)
            .map(Some)
            .map_err(|why| Invalid::field(field, why.to_string())),
    }
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

pub(super) fn environment(environment: &Environment, limits_memory: bool) -> Vec<Problem> {
    let (spec, mut ignored) = (&environment.spec, Ignored::default());
    ignored.resources(&spec.resources, limits_memory);
    let count = fissile_model::annotation::INSTANCES_PER_POD;
    ignored.add_if(
        environment.metadata.annotation(count).is_some(),
        format!("metadata.annotations.{count}"),
    );
    ignored.add_if(!spec.imagepullsecret.is_empty(), "spec.imagepullsecret");
    if let Some(container) = &spec.runtime.container {
        ignored.runtime_container("spec.runtime.container", container);
    }
    if let Some(pod) = &spec.runtime.podspec {
        ignored.pod("spec.runtime.podspec", pod);
        for (index, container) in pod.containers.iter().enumerate() {
            let field = format!("spec.runtime.podspec.containers[{index}]");
            match environment.runtime_containers().any(|used| std::ptr::eq(used, container)) {
                true => ignored.runtime_container(&field, container),
                false => ignored.add_if(true, field),
            }
        }
    }
    if let Some(container) = &spec.builder.container {
        ignored.builder_container("spec.builder.container", container);
    }
    if let Some(pod) = &spec.builder.podspec {
        ignored.pod("spec.builder.podspec", pod);
        for (index, container) in pod.containers.iter().enumerate() {
            let field = format!("spec.builder.podspec.containers[{index}]");
            match container.name == BuilderShape::CONTAINER {
                true => ignored.builder_container(&field, container),
                false => ignored.add_if(true, field),
            }
        }
    }
    ignored.0
}

pub(super) fn function(function: &Function, limits_memory: bool) -> Result<Vec<Problem>, Invalid> {
    const STRATEGY: &str = "spec.InvokeStrategy.ExecutionStrategy";
    const CONTAINER: &str = "spec.podspec.containers[0]";
    let (spec, strategy, mut ignored) = (&function.spec, function.strategy(), Ignored::default());
    ignored.resources(&spec.resources, limits_memory);
    ignored.add_if(strategy.target_cpu_percent > 0, format!("{STRATEGY}.TargetCPUPercent"));
    for key in members_set(&strategy.extra).filter(|key| key.starts_with("hpa")) {
        ignored.add_if(true, format!("{STRATEGY}.{key}"));
    }
    let is_container = function.executor_type() == ExecutorType::Container;
    let has_pod = spec.podspec.as_ref().is_some_and(|pod| *pod != PodSpec::default());
    ignored.add_if(has_pod && !is_container, "spec.podspec");
    let pod = spec.podspec.as_ref().filter(|_| is_container);
    if let Some((pod, container)) = pod.and_then(|pod| Some((pod, pod.containers.first()?))) {
        if container.command.is_empty() {
            let message = "is required on one machine, where no image is run: give --command";
            return Err(Invalid::field(format!("{CONTAINER}.command"), message));
        }
        ignored.pod("spec.podspec", pod);
        ignored.container(CONTAINER, container);
        ignored.add_if(!container.image.is_empty(), format!("{CONTAINER}.image"));
    }
    Ok(ignored.0)
}
