// The console in Chromium: every page, and everything that it can change. Each test goes on from the one before.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import { Cluster, launch, openTab, photograph } from "./rig.js";

const MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>';
const cluster = new Cluster();
let browser;
let page;
let url;

const visit = (path) => page.goto(`${url}/#/${path}`);
const see = (text, within = page) => within.getByText(text).first().waitFor();
const card = (title) => page.getByRole("region", { name: title, exact: true });
const row = (title, text) => card(title).locator("tbody tr", { hasText: text });
const dialog = () => page.getByRole("dialog");
const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const column = (title, number) => card(title).locator(`tbody td:nth-child(${number})`).allTextContents();
const numbered = (count) => Array.from({ length: count }, (_, number) => `line ${number}`);

before(async () => {
  await cluster.addNode();
  await cluster.addNode();
  await cluster.run("topic create orders --partitions 2");
  await cluster.run("topic create lines --partitions 3");
  await cluster.run("group create billing --topic orders --backoff 1h");
  await cluster.run("group create mailer --topic orders --mode shared");
  await cluster.run("produce orders -k alice -p 0 --id order-1 -H source=web", { more: ['{"id":12345678901234567890,"items":["tea"]}'] });
  url = `http://${cluster.nodes[0].http_address}`;
  browser = await launch();
  page = await openTab(browser, url);
});

afterEach(() => assert.deepEqual(page.faults.splice(0), []));

after(async () => {
  await browser?.close();
  await cluster.stop();
});

test("the overview shows health, nodes and charts", async () => {
  await visit("");
  await see("Healthy");
  await see("2 of 2");
  await row("Groups furthest behind", "billing").waitFor();
  await page.locator(".chart .line").nth(1).waitFor({ state: "attached" });
  await photograph(page, "overview");
});

test("a topic is created, and a refusal names its cause", async () => {
  await visit("topics");
  await row("Topics", "orders").waitFor();
  await photograph(page, "topics");
  await press("Create topic");
  await dialog().getByLabel("Name").fill("orders");
  await press("Create", dialog());
  await see(/exists/, dialog());
  await photograph(page, "create-topic");
  await dialog().getByLabel("Name").fill("wide");
  for (const [age, cause] of [
    ["1M", "minutes or months"],
    ["1 30m", "is not a duration"],
  ]) {
    await dialog().getByLabel("Age", { exact: true }).fill(age);
    await press("Create", dialog());
    await see(cause, dialog());
  }
  await dialog().getByLabel("Age", { exact: true }).fill("1 d 12H");
  await dialog().getByLabel("Partitions").fill("30");
  await dialog().getByLabel("Compression").selectOption("zstd");
  await press("Create", dialog());
  await see("1–25 of 30");
  await press("Next");
  assert.deepEqual(await column("Partitions", 1), ["25", "26", "27", "28", "29"]);
  assert.match(await cluster.run("topic list"), /wide\s+30.*1d12h.*zstd/);
  await visit("topics/orders");
  await row("Groups", "mailer").waitFor();
  await photograph(page, "topic");
  await visit("topics/order");
  await see("Not found");
});

test("a record is sent, and whatever it holds stays text", async () => {
  await visit("topics/wide/records");
  await see("No records here");
  await press("Send a record");
  await dialog().getByLabel("Value").fill(MARKUP);
  await dialog().getByLabel("Key", { exact: true }).fill("<b>key</b>\u202e");
  await dialog().getByLabel("Headers").fill(`<i>=${MARKUP}`);
  await photograph(page, "send");
  await press("Send", dialog());
  await row("Records", "<b>key</b>\\u{202e}").click();
  assert.equal(await dialog().locator("pre").textContent(), MARKUP);
  assert.equal(await page.locator(":is(main, dialog) :is(img, script, b, i)").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
  assert.equal(await cluster.run("consume wide --until end"), MARKUP);

  await cluster.run("produce orders -p 1", { input: Buffer.from([0xff, 0x00, 0x41]) });
  await visit("topics/orders/records");
  await row("Records", "ff0041").waitFor();
  await photograph(page, "records");
  await row("Records", "alice").click();
  await see('"id": 12345678901234567890,', dialog());
  await photograph(page, "record");
});

test("browsing shows every record once from either end, and a tail shows new ones", async () => {
  const lines = numbered(120);
  for (const partition of [0, 1, 2]) {
    await cluster.run(`produce lines -p ${partition}`, { input: lines.slice(40 * partition, 40 * partition + 40).join("\n") });
  }
  const readAll = async () => {
    const more = page.getByRole("button", { name: "Load more", disabled: false });
    for (;;) {
      await more.or(page.getByText("All 120 shown")).waitFor();
      if (await page.getByText("All 120 shown").isVisible()) return column("Records", 5);
      await more.click();
    }
  };
  await visit("topics/lines/records");
  assert.deepEqual(await readAll(), lines.toReversed());
  await press("Oldest");
  assert.deepEqual((await readAll()).sort(), lines.toSorted());
  await press("From an offset");
  await page.getByLabel("Partition", { exact: true }).fill("1");
  await page.getByLabel("Offset").fill("38");
  await page.keyboard.press("Tab");
  await see(/^2 shown/);
  assert.deepEqual(await column("Records", 5), ["line 78", "line 79"]);
  await press("Live tail");
  await see("Waiting for new records");
  await cluster.run("produce lines fresh -p 1");
  await row("Records", "fresh").waitFor();
  assert.deepEqual(await column("Records", 5), ["fresh"]);
});

test("a stuck group says why, and its record is found and skipped", async () => {
  await cluster.run("consume orders -g billing -n 2 --exec", { more: ["echo '<b>card declined</b>' >&2; exit 1"] });
  await visit("groups");
  await row("Groups", "billing").waitFor();
  await photograph(page, "groups");
  await visit("topics/orders/find");
  await press("By id");
  await page.getByLabel("Key or id").fill("order-1");
  await press("Find");
  await row("Found", /billing retrying.*card declined/).waitFor();
  await photograph(page, "find");

  await visit("groups/billing");
  await see("waits for the retry of offset 0");
  await see("<b>card declined</b>");
  await photograph(page, "group");
  const blocker = row("Records that have failed or hold others up", "alice");
  await press("Skip", blocker);
  await press("Skip", dialog());
  await blocker.waitFor({ state: "detached" });
  await press("Pause");
  await press("Pause", dialog());
  await see("The group is paused");
});

test("dead letters show their errors, and are redriven", async () => {
  await cluster.run("consume orders -g mailer -n 2 --exec", { more: ["echo 'no such address' >&2; exit 100"] });
  await visit("dead-letters");
  await row("By group", "mailer").getByRole("button").waitFor();
  await photograph(page, "dead-letters");
  await card("By group").getByRole("link", { name: "mailer" }).click();
  await row("Dead letters", /rejected.*orders \/ 0 @ 0.*no such address.*alice/).waitFor();
  await photograph(page, "dead-letters-of-group");
  await press("Redrive");
  await press("Redrive", dialog());
  await see("Redrove 2 records");
  assert.match(await cluster.run("consume orders -g mailer -n 2"), /tea/);
});

test("a timer is listed and cancelled", async () => {
  await cluster.run("produce orders remind --delay 2h --timer-id unpaid-17");
  await cluster.run("produce orders remind --delay 3d --timer-id unpaid-18");
  await visit("timers");
  await row("Pending", "unpaid-17").waitFor();
  await photograph(page, "timers");
  await press("Cancel", row("Pending", "unpaid-18"));
  await press("Discard its records", dialog());
  await see("Cancelled the timer");
  assert.deepEqual((await cluster.run("timer list")).match(/unpaid-\d+/g), ["unpaid-17"]);
});

test("transactions are committed and rolled back", async () => {
  await cluster.run("topic create payments");
  await cluster.prepare("payment-1", "payments", "kept");
  await cluster.prepare("payment-2", "payments", "dropped");
  await visit("transactions");
  await row("Undecided", "payment-2").waitFor();
  await photograph(page, "transactions");
  await press("Roll back", row("Undecided", "payment-2"));
  await press("Roll back", dialog());
  await press("Commit", row("Undecided", "payment-1"));
  await press("Commit", dialog());
  await see("No transaction is undecided");
  assert.equal(await cluster.run("consume payments -n 1"), "kept");
});

test("an exchange shows its bindings, and routes a record", async () => {
  await cluster.run("exchange create events --type topic");
  await cluster.run("exchange bind events payments --key order.*.paid");
  await visit("exchanges");
  await row("Exchanges", "events").waitFor();
  await photograph(page, "exchanges");
  await page.getByRole("link", { name: "events" }).click();
  await row("Bindings", "order.*.paid").waitFor();
  await photograph(page, "exchange");
  await press("Send a record");
  await dialog().getByLabel("Value").fill("routed");
  await dialog().getByLabel("Routing key").fill("order.eu.paid");
  await press("Send", dialog());
  await see("Published");
  assert.match(await cluster.run("consume payments -n 2"), /routed/);
});

test("a chosen theme outlasts a reload", async () => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await press("Dark");
  await page.reload();
  assert.notEqual(await background(), light);
  await press("Auto");
});

test("the overview names a node that is down, though the majority is gone", async () => {
  await visit("");
  cluster.nodes[1].child.kill("SIGKILL");
  await see("Node 2 is down");
  await photograph(page, "node-down");
});

test("with tokens, it asks for one, shows what that may see, and notices its revocation", async (context) => {
  const secured = new Cluster();
  context.after(() => secured.stop());
  await secured.run("security init secrets --node localhost,127.0.0.1");
  await secured.addNode("--security-dir", "secrets/node-1");
  secured.environment.STRATALOG_CA = "secrets/ca.pem";
  secured.environment.STRATALOG_TOKEN = readFileSync(join(secured.directory, "secrets/admin.token"), "utf8").trim();
  await secured.run("topic create shop.orders");
  await secured.run("topic create payroll");
  const token = await secured.run("token create shop --consume shop.");
  await page.close();
  url = `https://${secured.nodes[0].http_address}`;
  page = await openTab(browser, url);

  const signIn = async (secret) => {
    await page.getByLabel("Token").fill(secret);
    await press("Sign in");
  };
  await visit("topics");
  await signIn("slt_wrong");
  await see("is not one of this cluster's");
  await photograph(page, "sign-in");
  await signIn(` ${token} `);
  await row("Topics", "shop.orders").waitFor();
  assert.equal(await row("Topics", "payroll").count(), 0);
  await visit("topics/payroll/records");
  await see("Your token does not allow this");
  await photograph(page, "denied");
  await visit("topics");
  await secured.run("token revoke shop --yes");
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await page.evaluate(() => [sessionStorage.length, document.cookie]), [0, ""]);
});
