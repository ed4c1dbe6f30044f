// Conversations as IndexedDB holds them. The list has a store of its own, so that drawing it reads
// no images.

/**
 * @typedef {import("./attachments.js").Attachment} Attachment
 * @typedef {{id: string, role: "user", content: string, images: Attachment[]}} Question
 * @typedef {{cache_n: number, prompt_n: number, prompt_ms: number, predicted_n: number,
 *   predicted_ms: number}} Timings
 * @typedef {"unfinished" | "done" | "stopped" | "cut" | "overflow" | "failed"} Ending
 * @typedef {{id: string, role: "assistant", model: string, content: string, reasoning: string,
 *   ending: Ending, timings?: Timings, error?: string}} Reply
 * @typedef {Question | Reply} Turn
 * @typedef {{id: string, title: string, model: string, updated: number, revision: string}} Summary
 *   Each write has a new `revision`.
 */

/** Of the types above. A later one must migrate users' records in `onupgradeneeded`. */
const VERSION = 1;
/** @type {IDBDatabase | null} */
let database = null;

/** @returns {Promise<Summary[]>} */
export function readSummaries() {
  return transact("readonly", (summaries) => resultOf(summaries.getAll()));
}

/**
 * @param {string} id
 * @returns {Promise<[Summary | undefined, Turn[] | undefined]>}
 */
export function read(id) {
  return transact("readonly", (summaries, turns) =>
    Promise.all([resultOf(summaries.get(id)), resultOf(turns.get(id))]),
  );
}

/**
 * Writes nothing if another tab has written since `revision`. Without turns, it deletes.
 * @param {Summary} summary
 * @param {Turn[]} allTurns
 * @param {string} revision
 * @returns {Promise<boolean>} Whether it wrote.
 */
export function write(summary, allTurns, revision) {
  return transact("readwrite", async (summaries, turns) => {
    const stored = await resultOf(summaries.get(summary.id));
    if (stored && stored.revision !== revision) return false;
    for (const store of [summaries, turns]) store.delete(summary.id);
    if (!allTurns.length) return true;
    summaries.put(summary, summary.id);
    turns.put(allTurns, summary.id);
    return true;
  });
}

/**
 * @template Result
 * @param {IDBTransactionMode} mode
 * @param {(summaries: IDBObjectStore, turns: IDBObjectStore) => Promise<Result>} work
 * @returns {Promise<Result>}
 */
async function transact(mode, work) {
  database ??= await connect();
  const transaction = database.transaction(["summaries", "turns"], mode);
  // A full storage shows only at the commit.
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const result = work(transaction.objectStore("summaries"), transaction.objectStore("turns"));
  return (await Promise.all([result, committed]))[0];
}

/** @returns {Promise<IDBDatabase>} */
async function connect() {
  const request = indexedDB.open("hone", VERSION);
  request.onupgradeneeded = () => {
    for (const name of ["summaries", "turns"]) request.result.createObjectStore(name);
  };
  const opened = await resultOf(request);
  // A later release in another tab waits for this, to migrate.
  opened.onversionchange = opened.onclose = () => {
    opened.close();
    database = null;
  };
  return opened;
}

/**
 * @template Result
 * @param {IDBRequest<Result>} request
 * @returns {Promise<Result>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
