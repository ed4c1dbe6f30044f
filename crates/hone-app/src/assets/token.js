// The owner's token, which `hone app` passes on in the address, itself or as a code for it.

import { preference, setPreference } from "./preferences.js";

let arrival = takeFromAddress();
addEventListener("hashchange", () => {
  arrival = Promise.all([arrival, takeFromAddress()]).then(() => {});
});

/** @returns {Promise<string>} */
export async function ownerToken() {
  await arrival;
  return preference("token");
}

/** The server gives the token for either, so a wrong address cannot displace a right token. */
async function takeFromAddress() {
  const secret = location.hash.match(/^#(?:token|code)=(\w+)/)?.[1];
  if (!secret) return;
  history.replaceState(null, "", location.pathname);
  const request = { method: "POST", headers: { "x-hone-token": secret } };
  const response = await fetch("/hone/token", request).catch(() => null);
  if (response?.ok) setPreference("token", (await response.json()).token);
}
