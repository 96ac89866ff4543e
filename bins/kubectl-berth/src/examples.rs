//! The examples at the end of each command's help.

/// The text of some examples, each of which is a comment and the words after `kubectl berth`.
macro_rules! examples {
    ($($comment:literal => $arguments:literal,)+) => {
        concat!("Examples:", $("\n  # ", $comment, "\n  kubectl berth ", $arguments, "\n",)+)
    };
}

pub(crate) const PLUGIN: &str = examples! {
    "List the batch work of a namespace" => "get -n team-a",
    "Find out why a job waits" => "why job/train",
    "See what a tenant sees" => "get -n team-a --as alice",
};

pub(crate) const GET: &str = examples! {
    "List the batch work of your namespace" => "get",
    "List what waits in a ClusterQueue, in its order" => "get -A --cluster-queue research --state queued --sort-by place",
    "Follow one job" => "get job/train -w",
    "Print the names of the jobs that have failed" => "get --state failed -o name",
    "Print the reason of each waiting job" => r#"get --state queued -o jsonpath='{range .items[*]}{.name}{"\t"}{.reason}{"\n"}{end}'"#,
};

pub(crate) const TREE: &str = examples! {
    "Show a JobSet with its Workload, Jobs and Pods" => "tree jobset/train",
    "Show every pod, also of a large job" => "tree job/sweep -o wide",
};

pub(crate) const WHY: &str = examples! {
    "Find out why a job waits, or what became of it" => "why job/train",
    "Find out why a queue admits nothing" => "why localqueue/main",
    "Print only the reason, for a script" => "why job/train -o jsonpath='{.reason}'",
};

pub(crate) const QUOTA: &str = examples! {
    "Show every cohort and queue" => "quota",
    "Follow the GPUs of a namespace's queues" => "quota -n team-a --resource nvidia.com/gpu -w",
};

pub(crate) const TOPOLOGY: &str = examples! {
    "Show what is free in each block and rack" => "topology",
    "Show every node of one flavor" => "topology h100 -o wide",
};

pub(crate) const PLAN: &str = examples! {
    "See whether a job would start, and what it would preempt" => "plan -f job.yaml",
    "Try out a tree of manifests, without a cluster" => "plan -R -f manifests/ --offline",
};

pub(crate) const SIMULATE: &str = examples! {
    "Replay a log of jobs on a set of queues" => "simulate jobs.csv -f queues.yaml",
    "Compare that with other queues" => "simulate jobs.csv -f queues.yaml --compare proposed.yaml",
};

pub(crate) const STOP: &str = examples! {
    "Hold a job, so that it gets no quota until it is resumed" => "stop job/train",
    "Stop a job so that its tenant cannot resume it" => "stop job/train -n team-a --deactivate",
    "Drain a ClusterQueue" => "stop clusterqueue/research",
    "Admit nothing new from a LocalQueue" => "stop localqueue/main --keep-already-running",
};

pub(crate) const RESUME: &str = examples! {
    "Let a held job queue again" => "resume job/train",
    "Let a ClusterQueue admit again" => "resume clusterqueue/research",
};

pub(crate) const SET: &str = examples! {
    "Give a job another WorkloadPriorityClass" => "set priority job/train high",
    "Move a waiting job to another LocalQueue" => "set queue job/train spare",
};

pub(crate) const SET_PRIORITY: &str = examples! {
    "Give a job another WorkloadPriorityClass" => "set priority job/train high",
    "As an administrator, give it a number that no class has" => "set priority job/train 500 -n team-a",
};

pub(crate) const SET_QUEUE: &str = examples! {
    "Move a waiting job" => "set queue job/train spare",
    "Only check whether it can be moved" => "set queue job/train spare --dry-run",
};

pub(crate) const DASHBOARD: &str = examples! {
    "Serve the page, and print its address" => "dashboard",
    "Show one namespace, on another port" => "dashboard -n team-a --port 9000",
};

pub(crate) const DOCTOR: &str = examples! {
    "Check the installation" => "doctor",
    "Print the findings for a script" => "doctor -o json",
};

pub(crate) const TAKE_OVER: &str = examples! {
    "See what would be done" => "take-over --dry-run",
    "Replace Kueue with berth-quota" => "take-over",
};

pub(crate) const HAND_BACK: &str = examples! {
    "See what would be done" => "hand-back --dry-run",
    "Give the queues back to Kueue" => "hand-back",
};

pub(crate) const VERSION: &str = examples! {
    "Print the versions of the plugin, Kubernetes and the controllers" => "version",
    "Print only the plugin's" => "version --client",
};

pub(crate) const COMPLETION: &str = examples! {
    "Write the script. It must be executable, and on your PATH" => "completion > kubectl_complete-berth",
};

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory, Parser};

    use crate::Flags;

    /// The words that a shell would pass on, up to any redirection or pipe.
    fn words(line: &str) -> Vec<String> {
        let (mut words, mut quote) = (vec![String::new()], None);
        for character in line.chars() {
            match (character, quote) {
                ('>' | '|', None) => break,
                (' ', None) => words.push(String::new()),
                ('\'' | '"', None) => quote = Some(character),
                _ if quote == Some(character) => quote = None,
                _ => words.last_mut().unwrap().push(character),
            }
        }
        words.into_iter().filter(|word| !word.is_empty()).collect()
    }

    fn assert_examples(command: &Command, path: &str) {
        for help in [command.clone().render_help(), command.clone().render_long_help()].map(|it| it.to_string()) {
            let examples = help.split_once("Examples:").map_or("", |(_, examples)| examples);
            let lines: Vec<_> = examples.lines().map(str::trim).filter(|line| line.starts_with(path)).collect();
            assert!(!lines.is_empty(), "the help of `{path}` has no example");
            for line in lines {
                let error = Flags::try_parse_from(&words(line)[1..]).err();
                assert!(error.is_none(), "{line}: {}", error.unwrap());
            }
        }
        for subcommand in command.get_subcommands().filter(|it| !it.is_hide_set()) {
            assert_examples(subcommand, &format!("{path} {}", subcommand.get_name()));
        }
    }

    #[test]
    fn every_command_has_examples_that_it_accepts() {
        assert_examples(&Flags::command(), "kubectl berth");
    }
}
