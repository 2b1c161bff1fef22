//! What the user asks of sbatch, where that matters to us too.

/// Each is `--name=value`, `--name` or `-Xvalue`.
pub(crate) struct SbatchOptions(pub Vec<String>);

impl SbatchOptions {
    /// As sbatch finds it: in the last option that starts with one of `prefixes`, or else in `variable`.
    fn value(&self, prefixes: &[&str], variable: &str) -> Option<String> {
        let given = |option: &String| Some(prefixes.iter().find_map(|p| option.strip_prefix(p))?.to_owned());
        self.0.iter().rev().find_map(given).or_else(|| std::env::var(variable).ok())
    }

    pub(super) fn clusters(&self) -> Option<String> {
        self.value(&["--clusters=", "--cluster=", "-M"], "SBATCH_CLUSTERS").filter(|name| !name.is_empty())
    }

    pub(super) fn asks_for_gpu(&self) -> bool {
        // A request is `[type:]count`, and a generic resource's is `name[:type][:count]`.
        let is_some = |request: &str| {
            request.rsplit(':').next().is_some_and(|count| !count.is_empty() && count.parse() != Ok(0_u64))
        };
        let is_gpu = |resource: &str| resource.split(':').next() == Some("gpu");
        let counts = [
            self.value(&["--gpus=", "-G"], "SBATCH_GPUS"),
            self.value(&["--gpus-per-node="], "SBATCH_GPUS_PER_NODE"),
            self.value(&["--gpus-per-task="], "SBATCH_GPUS_PER_TASK"),
        ];
        let resources = self.value(&["--gres="], "SBATCH_GRES").unwrap_or_default();
        counts.iter().flatten().flat_map(|list| list.split(',')).any(is_some)
            || resources.split(',').any(|resource| is_gpu(resource) && is_some(resource))
    }
}
