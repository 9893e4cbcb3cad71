//! The threads of a process and of all that it has started, and the time that they have had.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// Each thread's folder in `/proc`, with the process that it belongs to. It stops past `most`.
pub fn of_tree(root: u32, most: usize) -> Vec<(u32, PathBuf)> {
    let (mut due, mut tasks) = (vec![root], Vec::new());
    while let Some(pid) = due.pop().filter(|_| tasks.len() <= most) {
        for task in of_process(pid) {
            due.extend(children(&task));
            tasks.push((pid, task));
        }
    }
    tasks
}

pub fn children(task: &std::path::Path) -> Vec<u32> {
    let children = fs::read_to_string(task.join("children")).unwrap_or_default();
    children.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn of_process(pid: u32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|task| task.path())
}

/// How long a thread has run, or has been ready to and waited for a processor.
pub fn runnable(task: &std::path::Path) -> Option<Duration> {
    let figures = fs::read_to_string(task.join("schedstat")).ok()?;
    let mut nanos = figures.split_whitespace().map(str::parse::<u64>);
    Some(Duration::from_nanos(nanos.next()?.ok()? + nanos.next()?.ok()?))
}
