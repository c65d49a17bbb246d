// Holds the model, so that the page never waits for it.
import { load } from "../ferrule.mjs";

/** @param {string} name */
async function download(name) {
  const response = await fetch(name);
  if (!response.ok || !response.body) throw new Error(`${name} is missing: export_model.py writes it`);
  const size = Number(response.headers.get("Content-Length"));
  let received = 0;
  const counter = new TransformStream({
    transform(piece, onward) {
      received += piece.length;
      postMessage({ status: `Downloading ${name}`, busy: true, done: size ? received / size : undefined });
      onward.enqueue(piece);
    },
  });
  return new Response(response.body.pipeThrough(counter));
}

async function prepare() {
  const labels = (await (await download("labels.txt")).text()).split("\n");
  const model = await load(await download("model.onnx"));
  postMessage({ status: "Preparing the model", busy: true });
  const plan = await model.prepare();
  model.free();
  postMessage({ status: "Ready" });
  return { plan, labels };
}

/** @param {ImageData} image */
async function classify({ data, height, width }) {
  const { plan, labels } = await prepared;
  postMessage({ status: "Running", busy: true });
  const start = performance.now();
  const { probabilities } = await plan.run({ pixels: { data, shape: [1, height, width, 4] } });
  const milliseconds = performance.now() - start;
  const all = labels.map((label, index) => ({ label, probability: Number(probabilities.data[index]) }));
  const results = all.sort((a, b) => b.probability - a.probability).slice(0, 5);
  postMessage({ status: `${milliseconds.toFixed(0)} ms; threads: ${plan.threads}`, results });
}

const report = (/** @type {Error} */ error) => postMessage({ status: error.message });
const prepared = prepare();
prepared.catch(report);
addEventListener("message", (event) => classify(event.data).catch(report));
