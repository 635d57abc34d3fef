// The server's API. Every URL is relative, so that the page works under a proxy's prefix.

const RETRY_MS = 1000;

/**
 * @typedef {object} Call
 * @property {string} key The API key, or an empty string.
 * @property {AbortSignal} signal
 * @property {() => void} onLoading Called each time that the server says to wait for its model.
 */

/** A failure whose message is fit to show. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} [status] The HTTP status, if the server refused the request.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {Call} call
 * @returns {Promise<string[]>}
 */
export async function listModels(call) {
  const { data } = await (await request("v1/models", call)).json();
  return data.map((model) => model.id);
}

/**
 * @param {string | undefined} model
 * @param {Call} call
 * @returns {Promise<{model_alias?: string, default_generation_settings?: object}>}
 */
export async function fetchProps(model, call) {
  return (await request(model ? `props?${new URLSearchParams({ model })}` : "props", call)).json();
}

/**
 * Streams a chat completion, and throws if it fails or breaks off.
 * @param {object} body
 * @param {Call} call
 * @returns {AsyncGenerator<{content: string, reasoning: string, finish?: string, timings?: object}>}
 */
export async function* streamChat(body, call) {
  const response = await request("v1/chat/completions", call, { ...body, stream: true });
  let finished = false;
  for await (const data of events(response.body)) {
    if (data === "[DONE]") return;
    const chunk = parseJson(data);
    if (!chunk) throw new ApiError("The server sent something that is not a chat reply.");
    if (chunk.error) throw new ApiError(chunk.error.message || "The server reported an error.");
    const { delta, finish_reason: finish } = chunk.choices?.[0] ?? {};
    finished ||= Boolean(finish);
    yield { content: delta?.content ?? "", reasoning: delta?.reasoning_content ?? "", finish, timings: chunk.timings };
  }
  if (!finished) throw new ApiError("The connection was lost before the reply ended.");
}

/**
 * Sends a request, again and again while the model loads.
 * @param {string} url
 * @param {Call} call
 * @param {object} [body] Makes it a POST.
 * @returns {Promise<Response>} A response that succeeded.
 */
async function request(url, { key, signal, onLoading }, body) {
  const headers = {};
  if (key) headers.Authorization = `Bearer ${key}`;
  if (body) headers["Content-Type"] = "application/json";
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  for (;;) {
    const response = await fetch(url, options).catch(() => {
      throw new ApiError("The server cannot be reached.");
    });
    if (response.ok) return response;
    const { status } = response;
    const message = parseJson(await response.text())?.error?.message;
    if (status === 401) {
      const problem = key ? "The server refused the API key. Change it" : "The server needs an API key. Enter it";
      throw new ApiError(`${problem} in Settings.`, status);
    }
    if (status !== 503) throw new ApiError(message || `The server answered with status ${status}.`, status);
    onLoading();
    await pause(RETRY_MS, signal);
  }
}

/**
 * Yields the data of each server-sent event, until the stream ends or breaks.
 * @param {ReadableStream<Uint8Array>} stream
 * @returns {AsyncGenerator<string>}
 */
async function* events(stream) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  let data = [];
  try {
    for (;;) {
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      if (done) return;
      const lines = (partial + value).split(/\r?\n/);
      partial = lines.pop();
      for (const line of lines) {
        if (line.startsWith("data:")) {
          data.push(line.slice("data:".length).trim());
        } else if (!line && data.length > 0) {
          yield data.join("\n");
          data = [];
        }
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * @param {string} text
 * @returns {any} Null if the text is not JSON.
 */
function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/**
 * @param {number} ms
 * @param {AbortSignal} signal Ends the pause early.
 * @returns {Promise<void>}
 */
function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      signal.removeEventListener("abort", end);
      resolve();
    };
    signal.addEventListener("abort", end);
    setTimeout(end, ms);
  });
}
