// The chat page. Whatever the model says goes into text nodes, and is never read as markup.
const element = (
  /** @type {string} */ id,
) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {{role: string, content: string}[]} */
let history = [];
/** @type {AbortController | undefined} */
let answering;

function say(text = "", isError = false) {
  element("status").textContent = text;
  element("status").className = isError ? "error" : "";
}

/**
 * @param {string} path
 * @param {RequestInit} [init]
 */
async function call(path, init) {
  const key = element("key").value;
  const headers = {
    "Content-Type": "application/json",
    ...(key && { Authorization: `Bearer ${key}` }),
  };
  const response = await fetch(path, { ...init, headers });
  if (response.status === 401) element("key").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function showModel() {
  try {
    element("model").textContent = (await (await call("v1/models")).json()).data[0].id;
    say();
  } catch (error) {
    say(/** @type {Error} */ (error).message, true);
  }
}

/** @param {Response} response */
async function* eventsOf(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(
    new TextDecoderStream(),
  ).getReader();
  for (
    let rest = "", next = await reader.read();
    !next.done;
    next = await reader.read()
  ) {
    const events = (rest + next.value).split("\n\n");
    rest = events.pop() ?? "";
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const parsed = JSON.parse(event.slice("data: ".length));
      if (parsed.error) throw new Error(parsed.error.message);
      yield parsed;
    }
  }
  throw new Error("the connection was lost");
}

/**
 * @param {string} role
 * @param {string} text
 */
function addMessage(role, text) {
  const box = element("messages").appendChild(document.createElement("div"));
  box.className = role;
  box.append(text);
  box.scrollIntoView();
  return box;
}

/**
 * @param {HTMLElement} box
 * @param {string} text
 */
function addReasoning(box, text) {
  if (!box.querySelector("details")) {
    box.prepend(document.createElement("details"));
    box.firstChild?.appendChild(document.createElement("summary")).append(
      "Reasoning",
    );
  }
  box.querySelector("details")?.append(text);
}

/** @param {string} content */
async function answer(content) {
  const [question, box] = [
    addMessage("user", content),
    addMessage("assistant", ""),
  ];
  const [conversation, reply] = [history, { role: "assistant", content: "" }];
  const messages = [...history, { role: "user", content }];
  answering = new AbortController();
  element("send").textContent = "Stop";
  say();
  try {
    const body = JSON.stringify({
      messages,
      stream: true,
      stream_options: { include_usage: true },
    });
    let began = 0;
    for await (
      const event of eventsOf(
        await call("v1/chat/completions", {
          method: "POST",
          body,
          signal: answering.signal,
        }),
      )
    ) {
      const [log, choice] = [element("messages"), event.choices[0]];
      const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      began ||= performance.now();
      if (choice?.delta.reasoning_content) {
        addReasoning(box, choice.delta.reasoning_content);
      }
      reply.content += choice?.delta.content ?? "";
      box.append(choice?.delta.content ?? "");
      if (follows) log.scrollTop = log.scrollHeight;
      if (choice?.finish_reason === "length") {
        say("The context is full: start a new chat.", true);
      }
      if (event.usage && !element("status").textContent) {
        const speed = (1000 * (event.usage.completion_tokens - 1)) /
          Math.max(performance.now() - began, 1);
        say(
          `${event.usage.completion_tokens} tokens, ${speed.toFixed(0)} a second`,
        );
      }
    }
  } catch (error) {
    if (!answering.signal.aborted) {
      say(/** @type {Error} */ (error).message, true);
    }
  }
  if (box.textContent) {
    conversation.push({ role: "user", content }, reply);
  } else {
    // Nothing came, so the message goes back to be sent again.
    question.remove();
    box.remove();
    if (conversation === history) element("message").value ||= content;
  }
  answering = undefined;
  element("send").textContent = "Send";
}

element("form").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = element("message").value.trim();
  if (answering) {
    answering.abort();
  } else if (content) {
    element("message").value = "";
    answer(content);
  }
});
element("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) element("send").click();
});
element("clear").addEventListener("click", () => {
  answering?.abort();
  history = [];
  element("messages").replaceChildren();
  say();
});
element("key").addEventListener("change", showModel);
showModel();
