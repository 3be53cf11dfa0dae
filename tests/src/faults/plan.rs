//! What a seed decides: the size of the cluster, and which faults strike when.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use super::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// `kill -9` for one node, or several
    Kill,
    /// SIGSTOP for one node, or several
    Pause,
    /// SIGTERM and a start for each node in turn
    RollingRestart,
    /// The nodes are split in two
    Cut,
    /// One node cannot send, or receive, or dial, or be dialled
    OneWayCut,
    /// Two nodes lose each other, and reach all others
    PairCut,
    /// One node's links take up to 400 ms
    SlowLink,
    /// One node's replies to clients are lost with their connections
    DropReplies,
    /// One node loses what it has not synced
    PowerLoss,
    /// All nodes do, at one instant
    PowerLossAll,
    /// Another program fills the disk of one node, or several
    FullDisk,
    /// One node's writes stop halfway, and fail
    FailedWrite,
    /// One node's syncs fail
    FailedSync,
    /// One node's syncs take up to a second
    SlowDisk,
    /// Bits flip in the files of a stopped node
    FlipBits,
    /// Files of a stopped node are cut short
    TruncateFile,
    /// Files of a stopped node vanish
    RemoveFile,
    /// A node restarts on an empty disk
    Wipe,
    /// The clocks of a minority step an hour either way
    ClockStep,
    /// A new node joins
    Join,
    /// A node is drained, and later undrained
    Drain,
    /// A new node joins, and a founder is removed
    Remove,
    /// Every topic gains partitions
    AddPartitions,
}

impl Fault {
    /// Whether it needs a mounted image, and so root.
    pub fn needs_disks(self) -> bool {
        matches!(self, Self::PowerLoss | Self::PowerLossAll | Self::FullDisk)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&name_of(self))
    }
}

pub(super) fn name_of(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("none is hidden");
    value.get_name().to_owned()
}

/// What rounds are drawn from.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Cluster sizes, which rounds take in turn
    #[arg(long, value_delimiter = ',', default_value = "3,5", value_parser = clap::value_parser!(u32).range(3..=9))]
    pub nodes: Vec<u32>,
    /// The faults to draw from [default: all]
    #[arg(long, value_delimiter = ',', default_values_t = Fault::value_variants().to_vec(), hide_default_value = true)]
    pub faults: Vec<Fault>,
    /// The workloads, which run side by side in every round [default: all]
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Workload::value_variants().to_vec(), hide_default_value = true)]
    pub workloads: Vec<Workload>,
    /// How often in a round faults strike and are healed
    #[arg(long, default_value_t = 3)]
    pub episodes: usize,
    /// The longest pause between the calls of one client
    #[arg(long, value_name = "MS", default_value_t = 150)]
    pub pace_ms: u64,
    /// Keep the history and the logs of rounds that pass, too
    #[arg(long)]
    pub keep: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            nodes: vec![3, 5],
            faults: Fault::value_variants().to_vec(),
            workloads: Workload::value_variants().to_vec(),
            episodes: 3,
            pace_ms: 150,
            keep: false,
        }
    }
}

/// The flags that differ from the defaults, each after a space.
impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = |settings: &Settings| {
            let list = |values: Vec<String>| values.join(",");
            let nodes = list(settings.nodes.iter().map(u32::to_string).collect());
            let faults = list(settings.faults.iter().map(name_of).collect());
            let workloads = list(settings.workloads.iter().map(name_of).collect());
            [
                format!(" --nodes {nodes}"),
                format!(" --faults {faults}"),
                format!(" --workloads {workloads}"),
                format!(" --episodes {}", settings.episodes),
                format!(" --pace-ms {}", settings.pace_ms),
            ]
        };
        let pairs = flags(self).into_iter().zip(flags(&Settings::default()));
        let mut changed = pairs.filter(|(own, default)| own != default);
        changed.try_for_each(|(own, _)| formatter.write_str(&own))
    }
}

/// Faults that overlap, and are healed together.
#[derive(Clone, Debug)]
pub struct Episode {
    pub faults: Vec<Fault>,
    pub lasts: Duration,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub nodes: u32,
    pub episodes: Vec<Episode>,
    pub settings: Settings,
}

impl Plan {
    /// Consecutive seeds open with each fault in turn on each size, so few rounds cover them all.
    pub fn new(seed: u64, settings: &Settings) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (sizes, faults) = (&settings.nodes, &settings.faults);
        let mut opening = Some(faults[seed as usize / sizes.len() % faults.len()]);
        let episode = |_| {
            let count = rng.usize(1..=2);
            let mut draw = || opening.take().unwrap_or(faults[rng.usize(..faults.len())]);
            let faults = (0..count).map(|_| draw()).collect();
            // Either too short for nodes to give each other up, or long enough.
            let millis = if rng.bool() { 50..700 } else { 1700..2400 };
            let lasts = Duration::from_millis(rng.u64(millis));
            Episode { faults, lasts }
        };
        Self {
            seed,
            nodes: sizes[seed as usize % sizes.len()],
            episodes: (0..settings.episodes).map(episode).collect(),
            settings: settings.clone(),
        }
    }

    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        let episodes = self.episodes.iter();
        episodes.flat_map(|episode| episode.faults.iter().copied())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |episode: &Episode| Vec::from_iter(episode.faults.iter().map(name_of));
        let episodes = Vec::from_iter(self.episodes.iter().map(|each| names(each).join(" + ")));
        let (seed, nodes, episodes) = (self.seed, self.nodes, episodes.join(", "));
        write!(formatter, "seed {seed}, {nodes} nodes: {episodes}")
    }
}
