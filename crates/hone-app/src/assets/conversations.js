// This tab's conversations, kept in step with the database and so with other tabs.

import * as database from "./database.js";

/**
 * @typedef {database.Summary} Summary
 * @typedef {database.Turn} Turn
 */

const TITLE_LETTERS = 80;

export class Conversation {
  /** @type {Turn[]} */
  turns = [];
  /** @type {Turn[]} A request that was refused. It is shown, but neither stored nor sent again. */
  unsent = [];
  /** @type {{id: string, text: string} | null} The question that is being edited. */
  edit = null;
  /** @type {AbortController | null} */
  running = null;
  updated = 0;
  /** The stored one that `turns` builds on. */
  revision = "";
  changes = 0;
  savedChanges = 0;
  isLoading = true;
  /** Whether it was saved under a new id, because another tab had changed it. */
  isFork = false;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** @returns {boolean} */
  get hasUnsavedChanges() {
    return this.changes !== this.savedChanges;
  }

  /** @returns {boolean} Whether it holds nothing that the stored one may not replace. */
  get isIdle() {
    return !this.hasUnsavedChanges && !this.running && !this.edit;
  }

  /** @returns {Summary} */
  get summary() {
    const { id, turns, updated, revision } = this;
    const title = turns[0]?.content.trim().slice(0, TITLE_LETTERS) ?? "";
    const model = turns.filter((turn) => turn.role === "assistant").at(-1)?.model ?? "";
    return { id, title, model, updated, revision };
  }
}

const otherTabs = new BroadcastChannel("conversations");
/** @type {Set<Conversation>} The one on show, and those with work that is not stored yet. */
const held = new Set();
/** @type {Summary[]} */
let stored = [];
let queue = Promise.resolve();
let problem = "";
let listener = () => {};

otherTabs.onmessage = synchronize;
// A browser may fail the requests of a page that it leaves, which must not count as a refusal.
addEventListener("beforeunload", () => {
  for (const conversation of held) conversation.running?.abort();
});

/** @param {() => void} onChange Called whenever the database has been read or written. */
export function watchConversations(onChange) {
  listener = onChange;
}

/** @returns {string} `full`, `newer` or `blocked` while something cannot be saved or read. */
export function storageProblem() {
  return problem;
}

/** @returns {Summary[]} The latest first. */
export function summaries() {
  const byId = new Map(stored.map((it) => [it.id, it]));
  for (const { id, turns, summary, isLoading } of held) {
    if (turns.length) byId.set(id, summary);
    else if (!isLoading) byId.delete(id);
  }
  return [...byId.values()].sort((a, b) => b.updated - a.updated);
}

/**
 * An id that nothing has starts a conversation. A stored one's turns arrive later.
 * @param {string} id
 * @returns {Conversation}
 */
export function open(id) {
  for (const it of held) if (it.isIdle && !it.unsent.length) held.delete(it);
  const conversation = hold(id);
  synchronize();
  return conversation;
}

/** @param {Conversation} conversation */
export function save(conversation) {
  // Otherwise a browser may evict the database by itself.
  if (!stored.length) navigator.storage?.persist().catch(() => {});
  conversation.changes += 1;
  conversation.updated = Date.now();
  held.add(conversation);
  synchronize();
}

/** @param {string} id */
export function remove(id) {
  const conversation = hold(id);
  conversation.running?.abort();
  if (conversation.isLoading) conversation.revision = storedRevision(id);
  Object.assign(conversation, { turns: [], unsent: [], edit: null, running: null });
  save(conversation);
}

/**
 * @param {string} id
 * @returns {Conversation}
 */
function hold(id) {
  const conversation = [...held].find((it) => it.id === id) ?? new Conversation(id);
  held.add(conversation);
  return conversation;
}

/**
 * @param {string} id
 * @returns {string}
 */
function storedRevision(id) {
  return stored.find((it) => it.id === id)?.revision ?? "";
}

/** A write that failed is tried again each time, after the deletions that may make room for it. */
export function synchronize() {
  queue = queue.then(async () => {
    /** @type {unknown[]} */
    const errors = [];
    const changed = [...held].filter((it) => it.hasUnsavedChanges);
    for (const conversation of changed.sort((a, b) => a.turns.length - b.turns.length)) {
      await push(conversation).catch((error) => errors.push(error));
    }
    await pull().catch((error) => errors.push(error));
    problem = errors.length ? problemOf(errors[0]) : "";
    // An error in drawing must not end the queue.
    queueMicrotask(listener);
  });
}

/** @param {Conversation} conversation */
async function push(conversation) {
  const summary = { ...conversation.summary, revision: crypto.randomUUID() };
  const { turns, revision, changes } = conversation;
  if (await database.write(summary, turns, revision)) {
    conversation.revision = summary.revision;
  } else if (turns.length) {
    // Another tab has written, so both versions are kept. A deletion yields to it.
    const id = crypto.randomUUID();
    await database.write({ ...summary, id }, turns, "");
    Object.assign(conversation, { id, revision: summary.revision, isFork: true });
  }
  conversation.savedChanges = changes;
  otherTabs.postMessage(null);
}

async function pull() {
  const conversations = [...held];
  try {
    stored = await database.readSummaries();
    for (const conversation of conversations) {
      if (!conversation.isIdle || storedRevision(conversation.id) === conversation.revision)
        continue;
      const [summary, turns = []] = await database.read(conversation.id);
      if (!conversation.isIdle) continue;
      conversation.turns = turns;
      conversation.revision = summary?.revision ?? "";
      conversation.updated = summary?.updated ?? 0;
    }
  } finally {
    for (const conversation of conversations) conversation.isLoading = false;
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
function problemOf(error) {
  const name = error instanceof DOMException && error.name;
  if (name === "QuotaExceededError") return "full";
  return name === "VersionError" ? "newer" : "blocked";
}
