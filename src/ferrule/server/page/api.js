// Talks to the server. Addresses are relative, so the page also works where the app is mounted under a path.

import { $ } from "./dom.js";
import { parse } from "./json.js";

export class Refusal extends Error {}

let signingIn;

function signIn() {
  signingIn ??= new Promise((resolve) => {
    $("sign-in").showModal();
    $("sign-in").onclose = () => {
      sessionStorage.token = $("token").value;
      signingIn = null;
      resolve();
    };
  });
  return signingIn;
}

async function send(path, { body, headers, ...options } = {}) {
  for (;;) {
    const response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { "content-type": "application/json", authorization: `Bearer ${sessionStorage.token ?? ""}`, ...headers },
      ...options,
    });
    if (response.ok) return response;
    if (response.status !== 401) throw new Refusal((await response.json()).error.message);
    await signIn();
  }
}

export async function api(path, options) {
  const response = await send(path, options);
  return response.status === 204 ? null : parse(await response.text());
}

// EventSource cannot send a token, so the stream is read by hand.
export async function* events(path, options) {
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, id, data] = block.match(/^id: (.*)\nevent: .*\ndata: (.*)$/) ?? [];
      if (data) yield [id, parse(data)];
    }
  }
}
