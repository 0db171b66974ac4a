/** Requests to the server. app.py describes the protocol. */

const STATUS_MESSAGES = {
  413: "the files exceed 2 GB in total; use smaller ones",
  500: "the server failed; the terminal of `dpobs ui` shows the cause",
};
const NETWORK_MESSAGE =
  "the request failed; check that `dpobs ui` is running, and add any file again that has changed on disk";

async function sendRequest(endpoint, init) {
  const response = await fetch(`api/${endpoint}`, init).catch((cause) => {
    throw new Error(NETWORK_MESSAGE, {cause});
  });
  if (!response.ok) throw new Error(STATUS_MESSAGES[response.status] ?? (await response.text()));
  return response;
}

export async function fetchChoices() {
  return (await sendRequest("choices")).json();
}

/** Post `options` and the non-null `files`. Resolves to the reply's metadata, with its File objects under `files`. */
export async function postAction(endpoint, options, files, signal) {
  const body = new FormData();
  body.set("options", JSON.stringify(options, (key, value) => (value === "" ? undefined : value)));
  for (const [field, file] of Object.entries(files)) {
    if (file) body.set(field, file);
  }
  const response = await sendRequest(endpoint, {method: "POST", body, signal});
  const {metadata, ...replyFiles} = Object.fromEntries(await response.formData());
  return {...JSON.parse(metadata), files: replyFiles};
}
