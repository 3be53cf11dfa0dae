//! Every limit that a user can meet. Past one, the refusal is immediate and names it.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The most that a record's key, value, headers, id and routing key may add up to.
pub const RECORD_BYTES: usize = 3 * MIB;

/// The largest request, also after decompression.
pub const REQUEST_BYTES: usize = 16 * MIB;

/// The most records in a request that leaves their partitions to the broker. Its reply has an index
/// for each, and must fit the 4 MiB that a generated stub accepts by default.
pub const PLACED_RECORDS: u32 = 1_000_000;

/// The most items in all the lists of one request, such as receipts, writes and bindings. Records do not count.
pub const LIST_ITEMS: usize = 250_000;

/// The most headers on one record.
pub const HEADERS: usize = 1_000;

/// The most partitions in one topic.
pub const PARTITIONS: u32 = 10_000;

/// The longest name of a topic or a consumer.
pub const NAME_BYTES: usize = 249;

/// The most tokens in a cluster.
pub const TOKENS: usize = 10_000;

/// The most grants of one token.
pub const GRANTS: usize = 100;

/// The longest producer id.
pub const PRODUCER_ID_BYTES: usize = 128;

/// The most bytes of records in one reply, unless a single record is larger. With what surrounds
/// them, they fit the 4 MiB that a generated stub accepts by default.
pub const REPLY_BYTES: usize = 3 * MIB;

/// How long a partition recognises a request that is sent again.
pub const RETRY_WINDOW: Duration = Duration::from_secs(15 * 60);

/// The most producer ids that one partition remembers within that time.
pub const PRODUCER_IDS: usize = 1_000_000;

/// The longest that a long poll waits.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The longest name of a group, which leaves room for `.dlq`.
pub const GROUP_NAME_BYTES: usize = NAME_BYTES - 4;

/// The most unsettled records that one consumer can ask for.
pub const PREFETCH: u32 = 1_000_000;

/// The most records that the receipts of one acknowledgement name.
pub const ACK_RECORDS: u64 = 4_000_000;

/// The most consumers in one group.
pub const CONSUMERS: usize = 10_000;

/// The shortest lease.
pub const SHORTEST_LEASE: Duration = Duration::from_millis(100);

/// The longest lease, and the longest extension of one.
pub const LONGEST_LEASE: Duration = Duration::from_secs(12 * 3600);

/// The longest wait before a retry.
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(366 * 24 * 3600);

/// The most waits in a group's back-off.
pub const BACKOFF_STEPS: usize = 100;

/// How much of a consumer's error text is kept.
pub const FAILURE_TEXT_BYTES: usize = 1024;

/// How far ahead a timer can be due.
pub const LONGEST_DELAY: Duration = Duration::from_secs(366 * 24 * 3600);

/// The longest id of a timer or a transaction.
pub const HELD_ID_BYTES: usize = 128;

/// The most timers and transactions that one held shard keeps pending or remembers.
pub const HELD_IDS: usize = 25_000_000;

/// The most undecided transactions in one held shard.
pub const OPEN_TRANSACTIONS: usize = 250_000;

/// After this many checks that reached a producer, a transaction is stuck.
pub const TRANSACTION_CHECKS: u32 = 15;

/// The most writes in one transaction, atomic produce or acknowledgement.
pub const WRITES: usize = 1_000;

/// The most records in a call that is delayed, published, transactional or an acknowledgement. Each
/// gains headers if it is undeliverable, and all of them then go in one append.
pub const HELD_RECORDS: u32 = 1_000_000;

/// The longest routing key and the longest pattern. It bounds what matching a record can cost.
pub const ROUTING_KEY_BYTES: usize = 255;

/// The most bindings of one exchange.
pub const BINDINGS: usize = 100_000;

/// The most patterns in a group's filter.
pub const FILTER_PATTERNS: usize = 100;

/// The most headers that a binding or a filter matches.
pub const RULE_HEADERS: usize = 32;

/// The most that their names and values may add up to.
pub const RULE_HEADER_BYTES: usize = 2048;

/// The most that the copies of what one call publishes, for all its topics, may add up to.
pub const ROUTED_BYTES: usize = 512 * MIB;

/// The longest that a topic can recognise a record id.
pub const LONGEST_DEDUP_WINDOW: Duration = Duration::from_secs(7 * 24 * 3600);

/// The most record ids that one partition remembers.
pub const RECENT_IDS: usize = 20_000_000;

/// The longest that a request waits for its reply.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(10 * 60);
