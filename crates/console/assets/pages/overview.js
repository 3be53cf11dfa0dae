// The cluster's health, and where the traffic and the backlog are.

import { chart, spanChoices, sparkline } from "../chart.js";
import { badge, fill, h, heading, link, muted, notice, stat } from "../dom.js";
import { bytes, count, plural, rate, short, sum } from "../format.js";
import { numbers, table } from "../table.js";
import { groupState } from "./groups.js";

const TOP = 5;

function health(cluster) {
  const down = cluster.nodes.filter((node) => !node.up);
  const problems = [
    down.map((node) => `Node ${node.id} is down, or cannot be reached from node ${cluster.node}.`),
    cluster.leaderless > 0 && `${plural(cluster.leaderless, "log")} without a leader: writes to them wait.`,
    cluster.under_replicated > 0 && `${plural(cluster.under_replicated, "log")} with a replica that is down or behind.`,
    cluster.nodes.map((node) => node.problems.map((problem) => `Node ${node.id}: ${problem}.`)),
  ];
  const lines = problems.flat(2).filter(Boolean);
  const moves = cluster.moves > 0 ? [`${plural(cluster.moves, "log")} still to be moved to even out the load.`] : [];
  if (cluster.leaderless > 0) return notice("bad", "Part of the cluster is unavailable", lines);
  if (lines.length) return notice("warn", "The cluster serves, but needs attention", [...lines, ...moves]);
  return notice("good", "Healthy: every log has a leader, and every replica is in sync", moves);
}

function nodeState(node) {
  if (!node.up) return badge("bad", "down");
  if (node.problems.length) return badge("warn", "has problems");
  return node.removing || node.draining ? badge("warn", node.removing ? "being removed" : "drained") : badge("good", "up");
}

const most = (key) => (one, other) => (other[key] ?? 0) - (one[key] ?? 0);
const topOf = (rows, key) => rows.toSorted(most(key)).slice(0, TOP);

export function overview(visit) {
  const [about, status, stats] = [h("span", "\u00a0"), h("div.stack"), h("div.stats")];
  const rates = chart({ title: "Records in", format: rate, tone: "accent" });
  const lags = chart({ title: "Lag of all groups", format: short, tone: "second" });
  const busiest = table({
    title: "Busiest topics",
    empty: "No topics yet.",
    isExcerpt: true,
    columns: [
      { title: "Topic", kind: "wide", cell: (topic) => link("topics", topic.name) },
      { title: "Trend", cell: (topic) => sparkline(topic.trend, "accent") },
      { title: "In", kind: "number", cell: (topic) => rate(topic.rate) },
      { title: "Size", kind: "number", cell: (topic) => bytes(topic.size) },
    ],
  });
  const behind = table({
    title: "Groups furthest behind",
    empty: "No groups yet.",
    isExcerpt: true,
    columns: [
      { title: "Group", kind: "wide", cell: (group) => link("groups", group.name) },
      { title: "State", cell: groupState },
      { title: "Trend", cell: (group) => sparkline(group.trend, "second") },
      { title: "Lag", kind: "number", cell: (group) => count(group.lag) },
    ],
  });
  const nodes = table({
    title: "Nodes",
    columns: [
      { title: "Node", cell: (node) => [h("strong", node.id), node.leadsCatalog && muted(" · leads the catalog")] },
      { title: "State", cell: nodeState },
      { title: "Address", cell: (node) => h("code", node.address) },
      numbers("Leads", "leaders"),
      numbers("Replicas", "replicas"),
      numbers("Size", "size", bytes),
    ],
  });

  async function showCluster() {
    const cluster = await visit.call("cluster");
    fill(about, `Cluster ${cluster.id}, as node ${cluster.node} sees it`);
    fill(status, health(cluster));
    nodes.set(
      cluster.nodes.map((node) =>
        node.up ? { ...node, leadsCatalog: node.id === cluster.catalog_leader } : { ...node, leaders: null, replicas: null, size: null },
      ),
    );
    return cluster;
  }

  visit.poll(async () => {
    // The health is shown at once, since the lists may have to wait for a majority.
    const [cluster, listed, grouped] = await Promise.all([showCluster(), visit.call("topics"), visit.call("groups")]);
    const { topics } = listed;
    const { groups } = grouped;
    const up = cluster.nodes.filter((node) => node.up).length;
    fill(stats, [
      stat(
        "Nodes up",
        `${up} of ${cluster.nodes.length}`,
        `${bytes(sum(cluster.nodes, (node) => node.size))} on their disks`,
        up < cluster.nodes.length ? "bad" : "",
      ),
      stat(
        "Topics",
        count(topics.length),
        plural(
          sum(topics, (topic) => topic.partitions),
          "partition",
        ),
      ),
      stat("Records", short(sum(topics, (topic) => topic.records)), `${bytes(sum(topics, (topic) => topic.size))} before replication`),
      stat(
        "Groups",
        count(groups.length),
        plural(
          sum(groups, (group) => group.consumers),
          "consumer",
        ),
      ),
    ]);
    rates.set(
      listed.times,
      listed.rates.map((value) => (topics.length ? value : 0)),
    );
    lags.set(
      grouped.times,
      grouped.lags.map((value) => (groups.length ? value : 0)),
    );
    busiest.set(topOf(topics.toSorted(most("size")), "rate"));
    behind.set(topOf(groups, "lag"));
  });
  return [
    heading({ title: "Overview", about, actions: spanChoices(visit) }),
    status,
    stats,
    h("div.pair", rates.element, lags.element),
    h("div.pair", busiest.element, behind.element),
    nodes.element,
  ];
}
