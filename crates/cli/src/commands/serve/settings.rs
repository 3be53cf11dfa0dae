//! The broker's settings. Each field of [`Settings`] is a flag, a `STRATALOG_*` variable and a key in
//! the configuration file, in that order of precedence; all three go through the one parser.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::PossibleValue;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory};
use toml::Value;
use tracing_subscriber::filter::{LevelFilter, Targets};

use super::security::SecuritySettings;
use crate::parse;

pub const DEFAULT_PEER_LISTEN: &str = "127.0.0.1:7422";

/// Run a broker node
///
/// Each flag is also a STRATALOG_* variable and a key in the --config file.
/// A flag wins over a variable, and a variable over the file.
#[derive(clap::Parser)]
#[command(mut_args = with_variable)]
pub struct Settings {
    /// A TOML file of settings, such as: data-dir = "/var/lib/stratalog"
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where this node keeps its data. It is created if it is missing
    #[arg(long, value_name = "DIR", default_value = crate::context::DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,

    /// Where to listen for clients. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = crate::context::DEFAULT_SERVER, value_parser = parse::address)]
    pub listen: String,

    /// Where clients are told to find this node [default: --listen, with this host's name for 0.0.0.0]
    #[arg(long, value_name = "ADDR", value_parser = parse::address)]
    pub advertise: Option<String>,

    /// Where to serve the web console, /metrics and /ready, or `off`
    /// [default: 127.0.0.1:7421, or a free port if that one is taken]
    #[arg(long, value_name = "ADDR", value_parser = http_listen)]
    pub http_listen: Option<String>,

    /// More names that browsers and Prometheus reach --http-listen by, such as that of a proxy
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', value_parser = http_host)]
    pub http_host: Vec<String>,

    /// This node's number in the cluster
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = node_id)]
    pub node_id: u32,

    /// The nodes that form the cluster, this one included, each with the address that the others dial
    #[arg(long, value_name = "1=ADDR,2=ADDR,..", value_parser = peers)]
    pub peers: Option<BTreeMap<u32, String>>,

    /// Join a running cluster, through the peer address of any of its nodes
    #[arg(long, value_name = "ADDR", conflicts_with = "peers", value_parser = parse::address)]
    pub join: Option<String>,

    /// Where to listen for other nodes [default: this node's address in --peers, or else 127.0.0.1:7422]
    #[arg(long, value_name = "ADDR", value_parser = parse::address)]
    pub peer_listen: Option<String>,

    /// The size at which a partition starts a new file. Retention frees whole files
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = segment_bytes)]
    pub segment_bytes: u64,

    /// The most memory for clients' connections, calls, requests and unread replies. At it, those that hold the most are closed
    #[arg(long, value_name = "SIZE", default_value = "384MiB", value_parser = client_memory)]
    pub client_memory: usize,

    /// How much to log: error, warn, info or debug, then any MODULE=LEVEL
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    pub log_level: Targets,

    /// How to write the log, which goes to standard error
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: super::logging::Format,

    #[command(flatten)]
    pub security: SecuritySettings,
}

fn with_variable(setting: Arg) -> Arg {
    let variable = format!("STRATALOG_{}", setting.get_id().as_str().to_uppercase());
    setting.env(variable)
}

fn http_listen(text: &str) -> Result<String> {
    match text.trim().eq_ignore_ascii_case(super::http::OFF) {
        true => Ok(super::http::OFF.into()),
        false => parse::address(text).map_err(|error| anyhow!("{error}, or off")),
    }
}

fn http_host(text: &str) -> Result<String> {
    let host = text.trim();
    ensure!(
        parse::address(&format!("{host}:1")).is_ok(),
        "expected a host's name without a port, such as broker.example.com"
    );
    Ok(host.to_owned())
}

fn node_id(text: &str) -> Result<u32> {
    let id = text.trim().parse().ok().filter(|&id| id > 0);
    id.with_context(|| format!("a node's id is a number from 1, not {text:?}"))
}

fn peers(text: &str) -> Result<BTreeMap<u32, String>> {
    let mut peers = BTreeMap::new();
    for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
        let (id, address) = entry
            .split_once('=')
            .with_context(|| format!("expected ID=HOST:PORT, not {entry:?}"))?;
        let id = node_id(id)?;
        let address = parse::address(address).map_err(|error| anyhow!("node {id}: {error}"))?;
        ensure!(
            !address.ends_with(":0"),
            "node {id}: nobody can dial port 0"
        );
        ensure!(
            !peers.values().any(|other| *other == address),
            "two nodes have the address {address}"
        );
        ensure!(
            peers.insert(id, address).is_none(),
            "node {id} is listed twice"
        );
    }
    ensure!(!peers.is_empty(), "expected ID=HOST:PORT for each node");
    Ok(peers)
}

fn segment_bytes(text: &str) -> Result<u64> {
    let bytes = parse::size(text)?;
    ensure!(
        (4 << 10..=1 << 30).contains(&bytes),
        "expected 4KiB to 1GiB"
    );
    Ok(bytes)
}

fn client_memory(text: &str) -> Result<usize> {
    let bytes = parse::size(text)?;
    ensure!(
        bytes >= 128 << 20,
        "expected at least 128MiB, which the largest request needs"
    );
    Ok(bytes.try_into()?)
}

/// The level is for the broker's own messages. Libraries speak of what the broker handles or reports
/// itself, so they are heard only when they are named.
fn log_level(text: &str) -> Result<Targets> {
    let mut targets = Targets::new().with_target("stratalog", LevelFilter::INFO);
    for directive in text.split(',') {
        let (module, level) = directive
            .split_once('=')
            .unwrap_or(("stratalog", directive));
        targets = targets.with_target(module.trim(), level.trim().parse::<LevelFilter>()?);
    }
    Ok(targets)
}

/// The flags that stand for the configuration file, less those that `given` has from a flag or a variable.
pub fn flags_from_file(given: &ArgMatches) -> Result<Vec<OsString>> {
    let Some(path) = given.get_one::<PathBuf>("config") else {
        return Ok(Vec::new());
    };
    let flags = || {
        let table: toml::Table = std::fs::read_to_string(path)?.parse()?;
        let mut flags = Vec::new();
        for (key, value) in &table {
            let setting = setting_named(key)?;
            let other_spelling = key.replace('_', "-");
            ensure!(
                other_spelling == *key || !table.contains_key(&other_spelling),
                "{key} and {other_spelling} are the same setting"
            );
            let flag = flag_for(&setting, value).with_context(|| key.clone())?;
            let source = given.value_source(setting.get_id().as_str());
            if matches!(source, None | Some(ValueSource::DefaultValue)) {
                flags.extend(flag.map(OsString::from));
            }
        }
        Ok(flags)
    };
    flags().with_context(|| format!("cannot use the configuration file {}", path.display()))
}

fn setting_named(key: &str) -> Result<Arg> {
    let command = Settings::command();
    let settings = || {
        command
            .get_arguments()
            .filter(|arg| arg.get_id() != "config")
    };
    let id = key.replace('-', "_");
    let setting = settings().find(|setting| *setting.get_id() == id).cloned();
    setting.with_context(|| {
        let keys: Vec<&str> = settings().filter_map(Arg::get_long).collect();
        format!("unknown key {key:?}; the keys are {}", keys.join(", "))
    })
}

/// The flag that says what `value` does; none for a switch that is off.
fn flag_for(setting: &Arg, value: &Value) -> Result<Option<String>> {
    let name = setting.get_long().context("every setting has a flag")?;
    if !setting.get_action().takes_values() {
        let on = value.as_bool().context("expected true or false")?;
        return Ok(on.then(|| format!("--{name}")));
    }
    let flag = format!("--{name}={}", as_typed(value)?);
    // Tried alone, so that a refusal can name the file and the key.
    let alone = clap::Command::new("serve").arg(setting.clone());
    if let Err(error) = alone.try_get_matches_from(["serve", &flag]) {
        match std::error::Error::source(&error) {
            Some(cause) => bail!("invalid value {value}: {cause}"),
            None => {
                let choices = setting.get_possible_values();
                let names = Vec::from_iter(choices.iter().map(PossibleValue::get_name));
                ensure!(
                    names.is_empty(),
                    "invalid value {value}: expected {}",
                    names.join(" or ")
                );
                bail!("invalid value {value}")
            }
        }
    }
    Ok(Some(flag))
}

fn as_typed(value: &Value) -> Result<String> {
    let items: Result<Vec<String>> = match value {
        Value::String(text) => return Ok(text.clone()),
        Value::Integer(number) => return Ok(number.to_string()),
        Value::Array(items) => items.iter().map(as_typed).collect(),
        Value::Table(entries) => entries
            .iter()
            .map(|(name, value)| Ok(format!("{name}={}", as_typed(value)?)))
            .collect(),
        _ => bail!("expected a string or a whole number, not {value}"),
    };
    Ok(items?.join(","))
}
