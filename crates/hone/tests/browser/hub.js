// A hub on loopback, in which every file is the same tiny model.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

/** `labels` has each repository's quantisations. Files stall halfway until `release` is called. */
export async function startHub(model) {
  const oid = createHash("sha256").update(model).digest("hex");
  const hub = { labels: {}, offsets: [] };
  const released = new Promise((resolve) => {
    hub.release = resolve;
  });
  let ignore;
  /** From now on nothing is answered. Resolves with the first request that hangs. */
  hub.fallSilent = () =>
    new Promise((resolve) => {
      ignore = resolve;
    });
  const server = createServer(async ({ url, headers }, response) => {
    if (ignore) return ignore();
    const [, repo] = url.match(/^\/api\/models\/([^/]+\/[^/]+)/) ?? [];
    if (repo && !hub.labels[repo]) return response.writeHead(404).end();
    if (url.includes("/tree/")) {
      const file = (label) => ({ path: `model-${label}.gguf`, size: model.length, lfs: { oid } });
      return response.end(JSON.stringify(hub.labels[repo].map(file)));
    }
    if (url.includes("/revision/")) return response.end('{"sha": "c0ffee"}');
    if (!url.includes("/resolve/"))
      return response.end("<!doctype html><title>Another site</title>");
    const [, first, last] = headers.range?.match(/(\d+)-(\d*)/) ?? [];
    const [start, end] = [Number(first ?? 0), last ? Number(last) + 1 : model.length];
    response.writeHead(first ? 206 : 200, {
      "content-length": end - start,
      "content-range": `bytes ${start}-${end - 1}/${model.length}`,
    });
    const isHeader = end < model.length;
    if (isHeader) return response.end(model.subarray(start, end));
    hub.offsets.push(start);
    const half = Math.min(Math.max(start, model.length >> 1), end);
    response.write(model.subarray(start, half));
    if (half < end) await released;
    response.end(model.subarray(half, end));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  hub.url = `http://127.0.0.1:${server.address().port}`;
  hub.close = () => server.close().closeAllConnections();
  return hub;
}
