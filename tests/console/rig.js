// Real nodes on free loopback ports, and a real Chromium.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect } from "node:http2";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const REPOSITORY = resolve(import.meta.dirname, "../..");
const BINARY = resolve(REPOSITORY, process.env.STRATALOG_TEST_BINARY ?? "target/debug/stratalog");
const ENVIRONMENT = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("STRATALOG_")));
const PATIENCE_MS = 60_000;

/** A field of a protobuf message that holds under 128 bytes. */
function field(number, ...parts) {
  const bytes = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([(number << 3) | 2, bytes.length]), bytes]);
}

export class Cluster {
  directory = mkdtempSync(join(tmpdir(), "stratalog-console-"));
  nodes = [];
  environment = { ...ENVIRONMENT };
  #children = [];

  spawn(...words) {
    const child = spawn(BINARY, words, { env: this.environment, cwd: this.directory, stdio: ["pipe", "pipe", "ignore"] });
    this.#children.push(child);
    return child;
  }

  /** Starts a node, which joins the first if there is one. */
  async addNode(...flags) {
    const [id, first] = [String(this.nodes.length + 1), this.nodes[0]];
    const ports = ["--listen", "--peer-listen", "--http-listen"].flatMap((flag) => [flag, "127.0.0.1:0"]);
    const joining = first ? ["--join", first.peer_address] : [];
    const child = this.spawn("serve", "-o", "json", "--node-id", id, "--data-dir", id, ...ports, ...joining, ...flags);
    for await (const line of createInterface(child.stdout)) {
      const event = JSON.parse(line);
      if (event.event === "listening") this.nodes.push({ ...event, child });
      this.environment.STRATALOG_SERVER = this.nodes[0].address;
      if (event.event === "ready") return;
    }
    throw new Error(`node ${id} ended before it was ready`);
  }

  /** Runs a command: the words of `line`, and then `more` as they are. */
  async run(line, { more = [], input = "" } = {}) {
    const options = { env: this.environment, cwd: this.directory, timeout: PATIENCE_MS };
    const running = promisify(execFile)(BINARY, [...line.split(" "), ...more], options);
    running.child.stdin.on("error", () => {}).end(input);
    return (await running).stdout.trim();
  }

  /** Prepares a transaction, for which there is no command. */
  async prepare(id, topic, value) {
    const message = Buffer.concat([field(1, id), field(2, "checkout"), field(3, field(1, topic), field(2, field(1, field(2, value))))]);
    const session = connect(`http://${this.nodes[0].address}`);
    const headers = { ":method": "POST", ":path": "/stratalog.v1.TransactionService/Prepare", "content-type": "application/grpc" };
    const stream = session.request(headers).end(Buffer.concat([Buffer.from([0, 0, 0, 0, message.length]), message]));
    await once(stream.resume(), "close");
    session.close();
  }

  async stop() {
    const running = this.#children.filter((child) => child.exitCode === null && child.signalCode === null);
    await Promise.all(running.map((child) => child.kill("SIGKILL") && once(child, "exit")));
    rmSync(this.directory, { recursive: true });
  }
}

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** A tab. Its `faults` gather uncaught errors, breaches of the content policy, and requests to anywhere but `url`. */
export async function openTab(browser, url) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, ignoreHTTPSErrors: true });
  page.setDefaultTimeout(PATIENCE_MS);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on("console", (line) => /Content Security|Trusted|Error: </.test(line.text()) && page.faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(url) || page.faults.push(request.url()));
  if (process.env.CONSOLE_FROM_FILES) {
    await page.route(/\.(js|css|svg)$/, (route) =>
      route.fulfill({ path: join(REPOSITORY, "crates/console/assets", new URL(route.request().url()).pathname) }),
    );
  }
  return page;
}

export async function photograph(page, name) {
  if (!process.env.CONSOLE_SCREENSHOTS) return;
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(process.env.CONSOLE_SCREENSHOTS, `${name}-${colorScheme}.png`), fullPage: true, caret: "initial" });
  }
}
