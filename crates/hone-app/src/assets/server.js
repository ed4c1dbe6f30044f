// Requests to hone.

import { parse } from "./dom.js";
import { preference } from "./preferences.js";
import { ownerToken } from "./token.js";

/** The server answered, but with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {string | null} code
   */
  constructor(status, message, code = null) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/**
 * @param {string} route
 * @param {object} body
 * @param {AbortSignal | null} signal
 * @returns {Promise<Response>}
 */
export async function post(route, body, signal = null) {
  // A header holds bytes, one for each character.
  const key = String.fromCharCode(...new TextEncoder().encode(preference("key")));
  const token = await ownerToken();
  const headers = { "content-type": "application/json", "x-hone-key": key, "x-hone-token": token };
  const json = JSON.stringify(body);
  const response = await fetch(route, { method: "POST", headers, body: json, signal });
  if (response.ok) return response;
  const { error } = await response.json();
  throw new Refusal(response.status, error.message, error.code);
}

/**
 * @param {{show: object} | {act: object} | {markdown: string} | {message: string}} request
 * @returns {Promise<DocumentFragment>}
 */
export async function call(request) {
  return parse(await (await post("/hone/app", request)).text());
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function explain(error) {
  return error instanceof Refusal ? error.message : "hone is not answering.";
}
